#pragma once

#include "compiler/graph/graph.h"

namespace dragonet::ranges {

// Multiplies values that are too large or too small for fp16 by a power of two, which changes no result. The factor
// goes into the weights of the layers that make and read them, and into the epsilon of a norm. `peaks` are by value.
Status rescale(Graph& graph, std::span<const double> peaks);

}  // namespace dragonet::ranges
