#pragma once

#include <map>
#include <set>

#include "compiler/graph/graph.h"

namespace dragonet::quantize {

// The values that a decoder's layers read through RMS norms and add their results to. Nothing in it depends on the
// basis of the last axis, except the weights at its edges. Nodes are given by their positions.
struct ResidualStream {
  int64_t width = 0;
  ValueId entry = -1;          // Its one value that no linear makes.
  ValueId exit = -1;           // Its one value that other kinds of node read.
  std::set<int> links;         // Sums, reshapes and multiplications by one number.
  std::set<int> norms;         // They have no bias, and only linears read them.
  std::set<int> writers;       // Linears whose results are in the stream.
  std::map<int, int> readers;  // Linears, each with the norm that it reads.
};

// The stream around the graph's first such norm. Nothing if anything else writes to it or reads it on the way, as a
// norm after a layer or a mixture of experts does.
std::optional<ResidualStream> find_residual_stream(const Graph& graph);

}  // namespace dragonet::quantize
