#pragma once

#include <map>
#include <set>

#include "compiler/graph/graph.h"

namespace dragonet::quantize {

// The values that a decoder's layers read through RMS norms and add their results to. Nothing in it depends on the
// basis of the last axis, except the weights at its edges. Nodes are given by their positions.
struct ResidualStream {
  int64_t width = 0;
  ValueId entry = -1;          // The graph's input that it starts from.
  int last_norm = -1;          // The one norm that something other than a linear reads.
  std::set<int> norms;         // All of them. None has a bias.
  std::set<int> writers;       // Linears whose results are in the stream.
  std::map<int, int> readers;  // Linears, each with the norm that it reads.
};

// The stream that starts at the graph's first input. Nothing if anything else writes to it or reads it on the way, as a
// norm after a layer or a mixture of experts does.
std::optional<ResidualStream> find_residual_stream(const Graph& graph);

}  // namespace dragonet::quantize
