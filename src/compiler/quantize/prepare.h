// Rewrites that leave a graph's results as they are, and give every rounding a value of its own to be measured on.
#pragma once

#include <functional>

#include "compiler/graph/graph.h"

namespace dragonet::quantize {

// Makes every float inside the graph a float32, with casts at its boundary.
Status compute_in_fp32(Graph& graph);

// For a backend that rounds every result: spells out attention, SiLU and any activation but a clamp, in the nodes that
// `is_integer` picks.
Status spell_out_composites(Graph& graph, const std::function<bool(const Node&)>& is_integer);

// Moves gains of very different sizes out of each such norm that has no bias, into a product after it.
Status separate_uneven_gains(Graph& graph, const std::function<bool(const Node&)>& has_coarse_gains);

}  // namespace dragonet::quantize
