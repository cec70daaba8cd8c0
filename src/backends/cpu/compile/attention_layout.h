#pragma once

#include "compiler/graph/graph.h"

namespace dragonet::cpu {

// Makes attention read its queries, keys and values directly from their projections' outputs, and write its result in
// the layout of the next layer. Projections of the same input then become one matmul.
Status attend_in_place(Graph& graph);

}  // namespace dragonet::cpu
