// Brings values that are too large or too small for fp16 into its range, by multiplying them by a power of two. That
// changes no result, since the factor is folded into the weights of the layers that produce and read the values, and
// into the epsilon of a norm.
#pragma once

#include "compiler/graph/graph.h"

namespace dragonet::ranges {

// `peaks` has the largest measured magnitude of each value.
Status rescale(Graph& graph, std::span<const double> peaks);

}  // namespace dragonet::ranges
