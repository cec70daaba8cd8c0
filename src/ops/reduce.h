// Operators that combine the elements along axes.
#pragma once

#include <string>

#include "ops/fold.h"
#include "ops/op.h"

namespace dragonet::ops {

// Applies one of the functions in reduce.cpp's table. The reduced axes are kept, with size 1.
struct Reduce {
  std::string function;
  Dims axes;

  std::string_view name() const { return function; }
  void fields(auto& field) { field("axes", axes); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const;
  Interval bound(Intervals operands, TypeList inputs) const;

  // `fold` says how two elements combine, and `averages` whether the total is then divided by their number.
  Fold fold() const;
  bool averages() const;
};

// Returns the index of the first largest or smallest element. A NaN beats every number. The axis is kept, with size 1.
struct ArgReduce {
  bool largest = true;
  int64_t axis = 0;

  std::string_view name() const { return largest ? "argmax" : "argmin"; }
  void fields(auto& field) { field("axis", axis); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return {.decision = Decision::kOrders}; }
  Interval bound(Intervals /*operands*/, TypeList inputs) const {
    return {0, static_cast<double>(inputs[0].shape[axis] - 1)};
  }
};

void add_reduce(OpRegistry& registry);

}  // namespace dragonet::ops
