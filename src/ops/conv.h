// Convolutions. With `channels_last`, axis 1 of the input, the weight and the result moves to the end.
#pragma once

#include "ops/matmul.h"
#include "ops/spatial.h"

namespace dragonet::ops {

// activation(conv(x) + bias + residual).
// Inputs: x [N, C, spatial...], weight [O, C / groups, kernel...], bias [O], and optionally a residual.
struct Conv {
  Window window;
  int64_t groups = 1;
  bool channels_last = false;
  Activation activation;

  static constexpr std::string_view name() { return "conv"; }
  void fields(auto& field) {
    window.fields(field);
    field("groups", groups);
    field("channels_last", channels_last);
    field("activation", activation);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const { return layer_traits(activation); }
  Interval bound(Intervals operands, TypeList inputs) const { return layer_bound(activation, operands, inputs); }
  static double work(TypeList inputs, TypeList outputs);
};

// Each input pixel adds a weighted window to the result. Padding crops the result's borders, and negative padding
// extends them. Unlike in PyTorch, the weight is laid out as for Conv, with the output channels first.
struct ConvTranspose : Conv {
  static constexpr std::string_view name() { return "conv_transpose"; }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

void add_conv(OpRegistry& registry);

}  // namespace dragonet::ops
