#pragma once

#include "compiler/graph/graph.h"

namespace dragonet::cpu {

// Says where a node writes its result.
struct Place {
  ValueId whole = -1;  // The concatenation that the result is a part of, or -1.
  int64_t first_column = -1;
  bool is_assembled = false;  // The node is a concatenation whose parts are all written in place, so it does not run.
};

// Makes the operators that feed a channel concatenation write their results directly into it. A part that has other
// readers too is copied. Returns a Place for each node.
Result<std::vector<Place>> concatenate_in_place(Graph& graph);

}  // namespace dragonet::cpu
