// What can be known of a graph's values without running it, for backends whose types are narrower than PyTorch's.
#pragma once

#include "compiler/graph/graph.h"
#include "ops/unary.h"

namespace dragonet {

// Models mask scores with minus this, or with anything lower.
inline constexpr float kMaskMagnitude = 1e4;

// For each value, whether no output would change if its huge elements became less huge. That holds for a float that
// only masks a softmax, and for an integer that is only an index, or is only compared with small numbers.
std::vector<bool> tolerates_saturation(const Graph& graph);
// Whether a node's result would be the same if this input's huge elements were less huge.
bool ignores_saturation_of(const Graph& graph, const Node& node, size_t input, ops::Intervals integer_bounds);

// For each integer or bool value, bounds on its elements before they wrap to its dtype; infinite where unknown.
std::vector<ops::Interval> integer_bounds(const Graph& graph);
// For each value before any node has run: a constant's bounds, and otherwise its dtype's.
std::vector<ops::Interval> initial_bounds(const Graph& graph);
// Bounds on a node's results, given bounds on each of its operands.
ops::Interval bound_result(const Graph& graph, const Node& node, std::vector<ops::Interval> operands);
// What a node's results cannot leave, whatever its operands.
ops::Interval possible_results(const Graph& graph, const Node& node);
std::vector<ops::Interval> operand_bounds(const Node& node, ops::Intervals by_value);
ops::Interval range_of(DType dtype);
// The least and the greatest element, NaN aside.
ops::Interval bounds_of(const TensorView& tensor);

bool holds_whole_numbers(const TensorView& tensor);
// For each value, whether it holds only whole numbers, whatever the inputs.
std::vector<bool> whole_values(const Graph& graph);

// Whether a node's result takes this operand's elements unchanged.
inline bool passes_on(const Node& node, size_t operand) {
  const ops::Traits traits = node.op.traits();
  return traits.moved.has(operand) || (operand == 0 && traits.selects);
}

}  // namespace dragonet
