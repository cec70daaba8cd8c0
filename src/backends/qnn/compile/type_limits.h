#pragma once

#include "compiler/graph/value_ranges.h"

namespace dragonet::qnn {

// Which of a graph's nodes would lose their meaning in the NPU's narrow types, whatever the inputs.
class TypeLimits {
 public:
  // With `single`, floats are fp32, and only the integers are narrow.
  TypeLimits(const Graph& graph, bool single);

  // Why the node would, or an empty string.
  std::string refusal(const Node& node) const;

 private:
  bool fits_int32(ValueId id) const;
  bool may_be_narrowed(const Node& node, size_t input) const;

  const Graph& graph_;
  bool single_;
  std::vector<ops::Interval> bounds_;
  std::vector<bool> tolerant_;
  std::vector<bool> needs_64_bits_;  // By value: it is an output, or some node computes with it as an integer.
};

}  // namespace dragonet::qnn
