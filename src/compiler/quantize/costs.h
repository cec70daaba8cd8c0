#pragma once

#include "compiler/quantize/planner.h"

namespace dragonet::quantize {

// A rough measure of a graph's running time, in 8-bit multiply-adds. It only has to say which of two choices is
// cheaper.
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
  std::vector<bool> has_integer_form_;
};

}  // namespace dragonet::quantize
