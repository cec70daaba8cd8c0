#pragma once

#include "compiler/graph/graph.h"

namespace dragonet {

// For backends that keep images channels-last: the same partition with every convolution, pool and resize in that
// layout, and every softmax on the last axis. Its boundary is unchanged, and each output has a node of its own.
//
// Values stay in whatever axis order they were made in until an operator needs another, so an image is transposed
// where it enters and where it leaves, and the model's own transposes often cost nothing.
Result<Graph> to_channels_last(const Graph& partition);

}  // namespace dragonet
