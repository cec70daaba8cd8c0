// Matrix multiplication, linear layers and attention.
#pragma once

#include "ops/unary.h"

namespace dragonet::ops {

// The indices of the inputs of a linear layer or a convolution. A routed linear layer has choices instead of a
// residual.
enum LayerInput : size_t { kWeight = 1, kBias = 2, kResidual = 3, kChoices = 3 };

// Linear layers and convolutions share these traits and this bound.
Traits layer_traits(const Activation& activation);
Interval layer_bound(const Activation& activation, Intervals operands, TypeList inputs);

// activation(x @ weight^T + bias + residual). Inputs: x [..., K], weight [N, K], bias [N], and optionally a residual.
struct Linear {
  Activation activation;

  static constexpr std::string_view name() { return "linear"; }
  void fields(auto& field) { field("activation", activation); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const { return layer_traits(activation); }
  Interval bound(Intervals operands, TypeList inputs) const { return layer_bound(activation, operands, inputs); }
  static double work(TypeList inputs, TypeList outputs);
};

// The linear layer of a mixture of experts. Row n of the result is x[n] times the O weight rows of expert choices[n].
// Inputs: x [N, K], weight [experts * O, K], bias [experts * O], and int64 choices [N]. A choice out of range is an
// error.
struct RoutedLinear {
  int64_t experts = 1;

  static constexpr std::string_view name() { return "routed_linear"; }
  void fields(auto& field) { field("experts", experts); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() {
    return {.spreads_infinity = kFirstOperand, .saturable = {kChoices, kChoices + 1}, .is_matmul = true};
  }
  static Interval bound(Intervals operands, TypeList inputs) {
    return layer_bound({}, operands.first(kChoices), inputs);
  }
  static double work(TypeList inputs, TypeList outputs) { return Linear::work(inputs, outputs); }
};

// The float and the quantized routed layers share these checks. The first is part of the shape rule, and the second
// runs in every call.
Status expect_routed_rows(TypeList inputs);
Status expect_choices(const TensorView& choices, int64_t experts);

// [..., M, K] @ [..., K, N], broadcast over the leading axes.
struct MatMul {
  static constexpr std::string_view name() { return "matmul"; }
  void fields(auto& /*field*/) {}
  static Result<Types> infer(TypeList inputs);
  static Status evaluate(Views inputs, Views outputs);
  static Traits traits() { return {.spreads_infinity = {0, 2}, .scaling = Scaling::kBilinear, .is_matmul = true}; }
  static Interval bound(Intervals operands, TypeList inputs) {
    return operands[0] * operands[1] * point(static_cast<double>(inputs[0].shape.back()));
  }
  static double work(TypeList inputs, TypeList outputs) { return Linear::work(inputs, outputs); }
};

// softmax(q @ k^T * scale + mask) @ v. A query whose keys are all masked gives zeros.
// Inputs: q [B, H, L, E], k [B, G, S, E], v [B, G, S, V], and optionally a mask that broadcasts to [B, H, L, S]. Each
// of the G key heads serves H / G query heads.
struct Attention {
  double scale = 1;
  bool causal = false;  // Query i sees keys 0 to i.

  static constexpr std::string_view name() { return "attention"; }
  void fields(auto& field) {
    field("scale", scale);
    field("causal", causal);
  }
  static Result<Types> infer(TypeList inputs);
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return {.spreads_infinity = {2, 3}, .saturable = {3, 4}, .is_matmul = true}; }
  static Interval bound(Intervals operands, TypeList /*inputs*/) { return hull(operands[2], point(0)); }
  static double work(TypeList inputs, TypeList outputs);
};

// Checks the bias, the residual and the activation of a linear layer or a convolution, and returns the result's type.
Result<Types> infer_epilogue(TypeList inputs, const Shape& result, int64_t channels, const Activation& activation);

void add_matmul(OpRegistry& registry);

}  // namespace dragonet::ops
