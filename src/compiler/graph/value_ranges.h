// Static analysis of the values in a graph, for backends whose types are narrower than PyTorch's.
//
// A value saturates when its huge elements are clamped to the largest number that the narrow type holds. A whole number
// is an integer, whether or not it is stored as a float.
#pragma once

#include "compiler/graph/graph.h"
#include "ops/unary.h"

namespace dragonet {

// A score is taken to be masked if it is minus this, or lower.
inline constexpr float kMaskMagnitude = 1e4;

// Returns, for each value, whether it can saturate without changing any output. That holds for a float that only masks
// a softmax, and for an integer that is only used as an index or compared with small numbers.
std::vector<bool> tolerates_saturation(const Graph& graph);
// Returns whether a node's result stays the same if this input saturates.
bool ignores_saturation_of(const Graph& graph, const Node& node, size_t input, ops::Intervals integer_bounds);

// Returns bounds on each integer or bool value, before any wrap-around to its dtype. Unknown bounds are infinite.
std::vector<ops::Interval> integer_bounds(const Graph& graph);
// Returns the starting bounds of each value: those of its elements for a constant, and else those of its dtype.
std::vector<ops::Interval> initial_bounds(const Graph& graph);
// Returns bounds on a node's results, given bounds on each of its operands.
ops::Interval bound_result(const Graph& graph, const Node& node, std::vector<ops::Interval> operands);
// Returns bounds on a node's results that hold for any operands.
ops::Interval possible_results(const Graph& graph, const Node& node);
std::vector<ops::Interval> operand_bounds(const Node& node, ops::Intervals by_value);
ops::Interval range_of(DType dtype);
// Returns the least and the greatest element, ignoring NaN.
ops::Interval bounds_of(const TensorView& tensor);

bool holds_whole_numbers(const TensorView& tensor);
// Returns, for each value, whether it holds only whole numbers for any inputs.
std::vector<bool> whole_values(const Graph& graph);

// Returns whether a node copies elements of this operand unchanged into its result.
inline bool passes_on(const Node& node, size_t operand) {
  const ops::Traits traits = node.op.traits();
  return traits.moved.has(operand) || (operand == 0 && traits.selects);
}

}  // namespace dragonet
