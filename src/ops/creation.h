// Operators that have no inputs and create a vector.
#pragma once

#include "ops/op.h"

namespace dragonet::ops {

// Returns 0, 1, 2 and so on, as int64.
struct Iota {
  int64_t length = 0;

  static constexpr std::string_view name() { return "iota"; }
  void fields(auto& field) { field("length", length); }
  Result<Types> infer(TypeList inputs) const;
  static Status evaluate(Views inputs, Views outputs);
};

// Returns new float64 numbers in each run, uniform in [0, 1).
struct Random {
  static constexpr Effect kEffect = Effect::kOpaque;
  int64_t length = 0;
  int64_t stream = 0;  // Gives each node its own sequence in `draw_fixed`. It has no effect on a user's run.

  static constexpr std::string_view name() { return "random"; }
  void fields(auto& field) {
    field("length", length);
    field("stream", stream);
  }
  Result<Types> infer(TypeList inputs) const;
  static Status evaluate(Views inputs, Views outputs);
  // Writes the same numbers in every run, for the compiler's trials. python/dragonet/frontends/torch/draws.py gives
  // PyTorch these numbers too.
  void draw_fixed(const TensorView& output) const;
};

void add_creation(OpRegistry& registry);

}  // namespace dragonet::ops
