// Finds a decoder's residual stream, so that rotate_stream.h can rotate it.
#pragma once

#include <map>
#include <set>

#include "compiler/graph/graph.h"

namespace dragonet::quantize {

// The residual stream is the set of values that a decoder's layers read through RMS norms and add their results to.
// Only the weights at its edges depend on the basis of its last axis. Nodes are given by their indices.
struct ResidualStream {
  int64_t width = 0;
  ValueId entry = -1;          // The graph input that the stream starts from.
  int last_norm = -1;          // The only norm whose result is not read by linear layers alone.
  std::set<int> norms;         // All the norms that read the stream. None has a bias.
  std::set<int> writers;       // The linear layers whose results are in the stream.
  std::map<int, int> readers;  // Maps each linear layer that reads a norm to that norm.
};

// Returns the stream that starts at the graph's first input. Returns nothing if any other kind of node reads or writes
// the stream, as a norm after a layer or a mixture of experts does.
std::optional<ResidualStream> find_residual_stream(const Graph& graph);

}  // namespace dragonet::quantize
