// Operators that make a vector from nothing.
#pragma once

#include "ops/op.h"

namespace dragonet::ops {

// 0, 1, 2 and so on, as int64.
struct Iota {
  int64_t length = 0;

  static constexpr std::string_view name() { return "iota"; }
  void fields(auto& field) { field("length", length); }
  Result<Types> infer(TypeList inputs) const;
  static Status evaluate(Views inputs, Views outputs);
};

// Fresh float64 numbers in each run, uniform from 0 up to 1.
struct Random {
  static constexpr Effect kEffect = Effect::kOpaque;
  int64_t length = 0;
  int64_t stream = 0;  // It tells nodes' fixed draws apart, and means nothing in a user's run.

  static constexpr std::string_view name() { return "random"; }
  void fields(auto& field) {
    field("length", length);
    field("stream", stream);
  }
  Result<Types> infer(TypeList inputs) const;
  static Status evaluate(Views inputs, Views outputs);
  // The compiler's trials get these numbers in every run. python/dragonet/frontends/torch/draws.py gives PyTorch the
  // same.
  void draw_fixed(const TensorView& output) const;
};

void add_creation(OpRegistry& registry);

}  // namespace dragonet::ops
