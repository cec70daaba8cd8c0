#pragma once

#include "compiler/graph/graph.h"

namespace dragonet {

// Converts a partition for a backend that keeps images channels-last. Every convolution, pool and resize gets that
// layout, and every softmax runs on the last axis. The inputs and outputs keep their layout, and each output is
// produced by a separate node.
//
// A value stays in the axis order that it was produced in until an operator needs another. So an image is transposed
// only where it enters and where it leaves, and the model's own transposes often cost nothing.
Result<Graph> to_channels_last(const Graph& partition);

}  // namespace dragonet
