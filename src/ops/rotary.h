#pragma once

#include "ops/op.h"

namespace dragonet::ops {

// A rotary position embedding in fp32, which the CPU backend fuses from seven operators. If a and b are the two halves
// of x along its last axis, the result is x * cos + concat(-b, a) * sin.
// Inputs: x, cos and sin, all with the same last axis. Each row of cos and sin serves `repeats` consecutive rows of x,
// and the rows wrap around after the last.
struct Rotary {
  int64_t repeats = 1;

  static constexpr std::string_view name() { return "rotary"; }
  void fields(auto& field) { field("repeats", repeats); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

void add_rotary(OpRegistry& registry);

}  // namespace dragonet::ops
