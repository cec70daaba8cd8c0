// Recognises the values that a model computes from the mean square or the mean magnitude of a tensor, however it spells
// them.
#pragma once

#include <map>

#include "compiler/graph/rewriter.h"

namespace dragonet::passes {

// With m = mean(x * x, axes) + inner, and d = sqrt(m) + outer, the value is gain * m, gain * d or gain / d.
// If it is absolute, d = mean(|x|, axes) + outer instead, and the form is never kVariance.
struct Deviation {
  enum Form { kVariance, kRoot, kInverse };

  ValueId x;
  Dims axes;
  Form form = kVariance;
  double gain = 1, inner = 0, outer = 0;
  bool outer_is_floor = false;  // Then d is the larger of the two.
  bool is_absolute = false;
  ValueId weight = -1;  // If there is one, an inverse is also multiplied by this constant.
};

// Follows a Rewriter's run.
class DeviationFinder {
 public:
  // Notes the node's result, if it is such a value.
  void visit(const Rewriter& rewriter, const Node& node);
  // Null unless the value is one, in a shape that broadcasts to its `x` along just the reduced axes.
  const Deviation* find(const Graph& graph, ValueId id) const;
  // The same in any shape.
  const Deviation* find_any(ValueId id) const { return found_.contains(id) ? &found_.at(id) : nullptr; }

 private:
  std::optional<Deviation> follow(const Rewriter& rewriter, const Node& node) const;

  std::map<ValueId, Deviation> found_;
};

// The tensor that a value is the square of.
std::optional<ValueId> base_of_square(const Rewriter& rewriter, ValueId id);

// The node that makes a value, if it is the named operator with nothing fused into it.
const Node* made_by(const Rewriter& rewriter, ValueId id, std::string_view name);

}  // namespace dragonet::passes
