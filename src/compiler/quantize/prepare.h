// Rewrites that prepare a graph for calibration. They preserve its results, and make every tensor that a backend will
// quantize a value of the graph, so that its range can be measured.
#pragma once

#include <functional>

#include "compiler/graph/graph.h"

namespace dragonet::quantize {

// Converts every 16-bit float inside the graph to float32, with casts at the inputs and outputs.
Status compute_in_fp32(Graph& graph);

// Decomposes attention, SiLU and every fused activation except a clamp, in the nodes that `is_integer` accepts. This is
// for a backend that quantizes every intermediate result.
Status decompose_composites(Graph& graph, const std::function<bool(const Node&)>& is_integer);

// If a norm without bias has gains of very different sizes, moves them into a multiplication after it. This applies to
// the norms that `has_coarse_gains` accepts.
Status separate_uneven_gains(Graph& graph, const std::function<bool(const Node&)>& has_coarse_gains);

}  // namespace dragonet::quantize
