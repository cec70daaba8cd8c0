// Analyzes how the old values of a method's states lead to their new values.
#pragma once

#include "compiler/graph/model.h"

namespace dragonet {

// Returns, for each value, whether it lies on a path from an old state to a new one on which `carries` accepts every
// node.
std::vector<bool> between_states(const Method& method, const std::function<bool(const Node&)>& carries);

// Returns, for each value, whether it holds the current total of a counter, a running sum or a slowly decaying state.
// `peaks` may give each value's largest measured magnitude, which shows whether a computed gate decays slowly.
std::vector<bool> running_sums(const Method& method, std::span<const double> peaks = {});

// Returns, for each state that the method writes, the indices of the nodes that feed its value back into it. The loop
// may close within one call, or through other states over several calls.
std::vector<std::vector<int>> state_loops(const Method& method);

// Inserts a copy wherever a state's new value is the old value of a state. States are written one at a time after a
// run, so the old value could already be overwritten. Call this after the last pass, which would remove the copy.
Status copy_swapped_states(Method& method);

// Returns whether a node's result stays bounded however large its first operand grows.
bool stops_growth(const Graph& graph, const Node& node);

}  // namespace dragonet
