#pragma once

#include "compiler/graph/graph.h"

namespace dragonet::cpu {

// Where a node's result goes.
struct Place {
  ValueId whole = -1;  // The concatenation whose columns it is, if any.
  int64_t first_column = -1;
  bool is_assembled = false;  // The node is a concatenation whose parts are all written in place, so it does not run.
};

// Has the operators behind a concatenation of images' channels write their results straight into it. A part that others
// read too is copied. Returns a Place for each node.
Result<std::vector<Place>> concatenate_in_place(Graph& graph);

}  // namespace dragonet::cpu
