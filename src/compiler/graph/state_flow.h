// How a method's states lead to their next values.
#pragma once

#include "compiler/graph/model.h"

namespace dragonet {

// For each value, whether it lies on a way from an old state to a new one that passes only through nodes that
// `carries`.
std::vector<bool> between_states(const Method& method, const std::function<bool(const Node&)>& carries);

// For each value, whether it is the total so far of a counter, a running sum or a state that decays slowly.
// `peaks` has the measured magnitudes of the gates that it may decay by, if any are known.
std::vector<bool> running_sums(const Method& method, std::span<const double> peaks = {});

// For each state that the method writes, the positions of the nodes by which its value comes back to it, in one call or
// through other states in several.
std::vector<std::vector<int>> state_loops(const Method& method);

// State is written after a run, one tensor at a time, so a new value that is another state's old one needs a copy. This
// comes after the last pass, which would remove the copy.
Status copy_swapped_states(Method& method);

// Whether a node's result stays within bounds however large its first operand grows.
bool stops_growth(const Graph& graph, const Node& node);

}  // namespace dragonet
