#pragma once

#include <functional>

#include "compiler/graph/graph.h"

namespace dragonet::quantize {

// An accelerator's products cost far less than its averages. So where a 1x1 convolution that `is_integer` picks takes
// an average down to fewer channels, the two change places. Calibration must come later, as the value between is new.
Status average_after_narrowing(Graph& graph, const std::function<bool(const Node&)>& is_integer);

}  // namespace dragonet::quantize
