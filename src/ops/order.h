// Operators whose result depends on the order of the elements along an axis.
#pragma once

#include <string>

#include "ops/op.h"

namespace dragonet::ops {

// A cumulative function along an axis: "cumsum", "cumprod" or "logcumsumexp". "argcummax" and "argcummin" give the
// index of the extreme so far, and the latest one if there is a tie.
struct Scan {
  std::string function;
  int64_t axis = 0;

  std::string_view name() const { return function; }
  void fields(auto& field) { field("axis", axis); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const;
  Interval bound(Intervals operands, TypeList inputs) const;
};

// Sorts along the last axis, and returns the indices of the first `count` elements. The sort is stable, and NaN counts
// as the largest.
struct ArgSort {
  int64_t count = 0;
  bool descending = false;

  static constexpr std::string_view name() { return "argsort"; }
  void fields(auto& field) {
    field("count", count);
    field("descending", descending);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return {.decision = Decision::kOrders}; }
  static Interval bound(Intervals /*operands*/, TypeList inputs) {
    return {0, static_cast<double>(inputs[0].shape.back() - 1)};
  }
};

void add_order(OpRegistry& registry);

}  // namespace dragonet::ops
