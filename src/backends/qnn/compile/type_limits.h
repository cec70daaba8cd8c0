#pragma once

#include "compiler/graph/value_ranges.h"

namespace dragonet::qnn {

// Finds the nodes that the NPU's narrow types (fp16 and int32) would compute wrongly, judging by the graph alone.
class TypeLimits {
 public:
  // With `stores_fp32`, only the integers are narrow.
  TypeLimits(const Graph& graph, bool stores_fp32);

  // Returns why the node is refused, or "".
  std::string refusal(const Node& node) const;

 private:
  bool fits_int32(ValueId id) const;
  bool may_be_narrowed(const Node& node, size_t input) const;

  const Graph& graph_;
  bool stores_fp32_;
  std::vector<ops::Interval> bounds_;
  std::vector<bool> tolerant_;
  // For each value, whether it is an output or an operand of integer arithmetic.
  std::vector<bool> needs_64_bits_;
};

}  // namespace dragonet::qnn
