// Estimates what a choice of precisions costs in time, so that the search can raise the cheapest nodes first.
#pragma once

#include "compiler/quantize/planner.h"

namespace dragonet::quantize {

// Applies the CostModel of the target's backend to one graph.
class Costs {
 public:
  explicit Costs(const Planner& planner);

  // Returns the cost of `nodes`, plus that of the conversions which their operands and results need.
  double around(std::span<const int> nodes, const Precisions& precisions) const;
  // Moves a node to fp16 if converting its tensors would take longer than integers save, unless its site is `pinned`.
  void avoid_needless_conversions(Precisions& precisions, const std::set<int>& pinned) const;

 private:
  Activations arithmetic(int node, const Precisions& precisions) const;
  double of_node(int node, const Precisions& precisions) const;
  double of_conversions(ValueId root, const Precisions& precisions) const;

  const Planner& planner_;
  const Target& target_;
  CostModel model_;
  std::vector<bool> has_integer_form_;
};

}  // namespace dragonet::quantize
