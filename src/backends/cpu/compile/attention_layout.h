#pragma once

#include "compiler/graph/graph.h"

namespace dragonet::cpu {

// Has attention read its queries, keys and values where their projections left them, and write its result as the next
// layer takes it. Projections of the same input then become one matmul.
Status attend_in_place(Graph& graph);

}  // namespace dragonet::cpu
