#pragma once

#include "compiler/graph/graph.h"

namespace dragonet::cpu {

// Returns, for each node of a channels-last graph, whether it should run in a Chain with the next node.
std::vector<bool> find_chains(const Graph& graph);

}  // namespace dragonet::cpu
