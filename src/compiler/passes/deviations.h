// Recognizes values that a model computes from the mean square or the mean magnitude of a tensor, however the
// arithmetic is written. These are the denominators of norms, and are called deviations here.
#pragma once

#include <map>

#include "compiler/graph/rewriter.h"

namespace dragonet::passes {

// Describes such a value. With m = mean(x * x, axes) + inner and d = sqrt(m) + outer, the value is gain * m for
// kVariance, gain * d for kRoot, and gain / d for kInverse. With `is_absolute`, d = mean(|x|, axes) + outer instead,
// and the form is never kVariance.
struct Deviation {
  enum Form { kVariance, kRoot, kInverse };

  ValueId x;
  Dims axes;
  Form form = kVariance;
  double gain = 1, inner = 0, outer = 0;
  bool outer_is_floor = false;  // If set, d = max(sqrt(m), outer).
  bool is_absolute = false;
  ValueId weight = -1;  // A constant that also multiplies a kInverse, or -1.
};

// Collects deviations while a Rewriter visits the nodes.
class DeviationFinder {
 public:
  // Records the node's result if it is a deviation.
  void visit(const Rewriter& rewriter, const Node& node);
  // Returns the deviation that a value holds, or null. The value must broadcast to `x` along just the reduced axes.
  const Deviation* find(const Graph& graph, ValueId id) const;
  // Like find(), but accepts a value of any shape.
  const Deviation* find_any(ValueId id) const { return found_.contains(id) ? &found_.at(id) : nullptr; }

 private:
  std::optional<Deviation> follow(const Rewriter& rewriter, const Node& node) const;

  std::map<ValueId, Deviation> found_;
};

// If a value is the square of a tensor, returns that tensor.
std::optional<ValueId> base_of_square(const Rewriter& rewriter, ValueId id);

// Returns a value's producer if that is the named operator with no fused activation, or else null.
const Node* made_by(const Rewriter& rewriter, ValueId id, std::string_view name);

}  // namespace dragonet::passes
