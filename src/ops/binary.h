// Elementwise operators on broadcast tensors. The operands share a dtype, so type promotion needs explicit casts.
#pragma once

#include "ops/unary.h"

namespace dragonet::ops {

// Applies one of the functions in binary.cpp's table, and then the activation.
struct Binary {
  static constexpr Family kFamily = Family::kElementwise;
  std::string function;
  Activation activation;

  std::string_view name() const { return function; }
  void fields(auto& field) { field("activation", activation); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const;
  Interval bound(Intervals operands, TypeList inputs) const;
};

// Inputs: a bool condition, the values to take where it is true, and the values to take where it is false.
struct Where {
  static constexpr Family kFamily = Family::kElementwise;
  static constexpr std::string_view name() { return "where"; }
  void fields(auto& /*field*/) {}
  static Result<Types> infer(TypeList inputs);
  static Status evaluate(Views inputs, Views outputs);
  static Traits traits() { return picking({1, 3}); }
};

void add_binary(OpRegistry& registry);

}  // namespace dragonet::ops
