// Softmax and the normalization layers.
#pragma once

#include "ops/op.h"

namespace dragonet::ops {

struct Softmax {
  bool logarithm = false;
  int64_t axis = 0;

  std::string_view name() const { return logarithm ? "log_softmax" : "softmax"; }
  void fields(auto& field) { field("axis", axis); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const { return {.saturable = logarithm ? Operands() : kFirstOperand}; }
  Interval bound(Intervals operands, TypeList inputs) const;
};

// Normalises the last axis. Inputs: x, a weight and a bias. RMS norm is the same without subtracting the mean.
struct LayerNorm {
  bool centred = true;
  double epsilon = 1e-5;

  std::string_view name() const { return centred ? "layer_norm" : "rms_norm"; }
  void fields(auto& field) { field("epsilon", epsilon); }
  static Result<Types> infer(TypeList inputs);
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return {.scaling = Scaling::kInvariant}; }
  static Interval bound(Intervals operands, TypeList inputs);
};

// Normalises axis 1 by given statistics. Inputs: x, weight, bias, mean and variance.
struct BatchNorm {
  double epsilon = 1e-5;

  static constexpr std::string_view name() { return "batch_norm"; }
  void fields(auto& field) { field("epsilon", epsilon); }
  static Result<Types> infer(TypeList inputs);
  Status evaluate(Views inputs, Views outputs) const;

  // One channel's result is x * scale + shift. `parameters` are the operator's inputs after x.
  struct Affine {
    double scale, shift;
  };
  Affine affine(Views parameters, int64_t channel) const;
};

void add_norm(OpRegistry& registry);

}  // namespace dragonet::ops
