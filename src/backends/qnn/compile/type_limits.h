#pragma once

#include "compiler/value_ranges.h"

namespace dragonet::qnn {

// Which of a graph's nodes would lose their meaning in the NPU's narrow types, whatever the inputs.
class TypeLimits {
 public:
  explicit TypeLimits(const Graph& graph)
      : graph_(graph), bounds_(integer_bounds(graph)), tolerant_(tolerates_saturation(graph)) {}

  // Why the node would, or an empty string.
  std::string refusal(const Node& node) const;

 private:
  bool fits_int32(ValueId id) const;

  const Graph& graph_;
  std::vector<ops::Interval> bounds_;
  std::vector<bool> tolerant_;
};

}  // namespace dragonet::qnn
