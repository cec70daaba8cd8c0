#pragma once

#include "compiler/quantize/planner.h"

namespace dragonet::quantize {

// A graph's running time under a choice of precisions, by the CostModel of the target's backend.
class Costs {
 public:
  explicit Costs(const Planner& planner);

  // Of `nodes`, and of the conversions that their values need.
  double around(std::span<const int> nodes, const Precisions& precisions) const;
  // Moves to fp16 each node that would take longer to convert for than it saves, unless `pinned` has its site.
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
