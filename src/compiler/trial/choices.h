// A choice is a node that ranks or rounds floats. Where they tie, the least error changes its result by a whole step,
// and reorders all that a topk gathers. So accuracy is judged on its operand, with both runs making the same choice.
#pragma once

#include "compiler/graph/graph.h"

namespace dragonet {

bool is_choice(const Graph& graph, const Node& node);

// The graph's outputs; for each choice its first operand and its result; and the sources of its Selections.
ValueIds judged_results(const Graph& graph);
// Those, and then the result of each selection. A choice that is a selection counts only as that.
ValueIds traced_results(const Graph& graph);

// Whether another run's result of a choice is one that small errors in the exact operand could give. They are up
// to `share` of its root mean square.
bool differs_only_at_ties(const Op& choice, const Tensor& operand, const Tensor& exact, const Tensor& other,
                          double share);

}  // namespace dragonet
