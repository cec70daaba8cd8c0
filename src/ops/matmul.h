// Matrix products.
#pragma once

#include "ops/unary.h"

namespace dragonet::ops {

// Where the inputs of a linear or a convolution are. A routed linear has choices in place of a residual.
enum LayerInput : size_t { kWeight = 1, kBias = 2, kResidual = 3, kChoices = 3 };

// What linears and convolutions share.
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

// A mixture of experts: row n of the result is the linear of x[n] with the O rows of expert choices[n].
// Inputs: x [N, K], weight [experts * O, K], bias [experts * O], and int64 choices [N]. One out of range is an error.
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

// What the routed linears on floats and on codes share: the shape rule of x and the choices, and the test in each run.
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

// softmax(q @ k^T * scale + mask) @ v, where a query that may see no key gives zeros.
// Inputs: q [B, H, L, E], k [B, G, S, E], v [B, G, S, V], and optionally a mask that broadcasts to [B, H, L, S].
// Each of the G key heads serves H / G query heads.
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

// The part of the shape rule that linear and convolution share: the bias, the residual and the activation.
Result<Types> infer_epilogue(TypeList inputs, const Shape& result, int64_t channels, const Activation& activation);

void add_matmul(OpRegistry& registry);

}  // namespace dragonet::ops
