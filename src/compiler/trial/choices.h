// A choice is a node that ranks floats or rounds them to integers, such as argmax, topk or floor. At a tie, the
// smallest error changes its result by a whole unit, and reorders everything that a topk gathers. So accuracy is
// measured on a choice's operand, and both runs are made to take the same choice.
#pragma once

#include "compiler/graph/graph.h"

namespace dragonet {

bool is_choice(const Graph& graph, const Node& node);

// Returns the values on which accuracy is measured: the graph's outputs, then each choice's operand and result, then
// Selections::sources().
ValueIds judged_results(const Graph& graph);
// Returns judged_results(), followed by the result of each selection. A choice that is also a selection is listed only
// as a selection.
ValueIds traced_results(const Graph& graph);

// Returns whether small errors in `operand` could explain why the choice gave `other` in place of `exact`. The errors
// may be up to `share` times the operand's root mean square.
bool differs_only_at_ties(const Op& choice, const Tensor& operand, const Tensor& exact, const Tensor& other,
                          double share);

}  // namespace dragonet
