// Convolutions and linears, which most of the compiler treats alike.
#pragma once

#include "compiler/graph/graph.h"
#include "ops/binary.h"
#include "ops/conv.h"

namespace dragonet {

inline bool is_layer(const Op& op) {
  return op.as<ops::Conv>() != nullptr || op.as<ops::ConvTranspose>() != nullptr || op.as<ops::Linear>() != nullptr;
}

// A routed linear has a layer's weight and bias, but takes no activation or residual, and no pass rewrites it.
inline bool is_routed(const Op& op) { return op.as<ops::RoutedLinear>() != nullptr; }

inline bool has_constant_parameters(const Graph& graph, const Node& node) {
  return is_layer(node.op) && graph.is_constant(node.inputs[ops::kWeight]) &&
         graph.is_constant(node.inputs[ops::kBias]);
}

// Null unless it is a convolution, transposed or not.
inline const ops::Conv* any_conv(const Op& op) {
  const auto* forward = op.as<ops::Conv>();
  return forward != nullptr ? forward : op.as<ops::ConvTranspose>();
}

// Of a layer's or a norm's input and result, in PyTorch's layout.
inline int64_t channel_axis(const Graph& graph, const Node& node) {
  return any_conv(node.op) != nullptr ? 1 : graph.type(node.outputs[0]).rank() - 1;
}

// Empty for an operator that has none, or can have none.
inline ops::Activation activation_of(const Op& op) {
  if (const auto* conv = any_conv(op)) return conv->activation;
  if (const auto* linear = op.as<ops::Linear>()) return linear->activation;
  const auto* binary = op.as<ops::Binary>();
  return binary != nullptr ? binary->activation : ops::Activation();
}

// A copy of `op` that ends in `activation`, if it can take one and has none yet. An empty one replaces any.
inline std::optional<Op> with_activation(const Op& op, const ops::Unary& activation) {
  std::optional<Op> result;
  const auto attempt = [&]<class T>(const T* typed) {
    if (typed == nullptr || !(typed->activation.empty() || activation.function.empty())) return;
    T copy = *typed;
    copy.activation = {activation};
    result = copy;
  };
  attempt(op.as<ops::Conv>());
  attempt(op.as<ops::ConvTranspose>());
  attempt(op.as<ops::Linear>());
  if (op.name() == "add") attempt(op.as<ops::Binary>());
  return result;
}

// A layer that nothing has been fused into: it is still linear in its weight and bias.
inline bool is_bare_layer(const Op& op, size_t input_count) {
  return is_layer(op) && input_count == 3 && activation_of(op).empty();
}

}  // namespace dragonet
