#pragma once

#include "ops/op.h"

namespace dragonet::ops {

// A rotary embedding in fp32, which the CPU makes of the seven operators that spell one: with x as its two halves a and
// b along the last axis, it gives x * cos + concat(-b, a) * sin. Inputs: x, and cos and sin in rows of x's width. Each
// of those serves `repeats` rows of x, and after the last comes the first again.
struct Rotary {
  int64_t repeats = 1;

  static constexpr std::string_view name() { return "rotary"; }
  void fields(auto& field) { field("repeats", repeats); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

void add_rotary(OpRegistry& registry);

}  // namespace dragonet::ops
