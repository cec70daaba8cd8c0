// What can be known of a graph's values without running it, for backends whose types are narrower than PyTorch's.
#pragma once

#include "compiler/graph/graph.h"
#include "ops/unary.h"

namespace dragonet {

// For each value, whether no output would change if its huge elements became less huge. That holds for a float that
// only masks a softmax, and for an integer that is only an index, or is only compared with small numbers.
std::vector<bool> tolerates_saturation(const Graph& graph);

// For each integer or bool value, bounds on its elements before they wrap to its dtype; infinite where unknown.
std::vector<ops::Interval> integer_bounds(const Graph& graph);
ops::Interval range_of(DType dtype);
// The least and the greatest element, NaN aside.
ops::Interval bounds_of(const TensorView& tensor);

inline bool contains(const ops::Interval& outer, const ops::Interval& inner) {
  return outer.low <= inner.low && inner.high <= outer.high;
}

// Whether a node's result is made of the elements of this input, unchanged.
bool moves_elements_of(const Node& node, size_t input);
// Whether a node's result holds nothing but zeros and elements of its first input.
bool passes_on_first_operand(const Node& node);
// Whether a node's result would be the same if this input's huge elements were less huge.
bool ignores_saturation_of(const Graph& graph, const Node& node, size_t input, std::span<const ops::Interval> bounds);

}  // namespace dragonet
