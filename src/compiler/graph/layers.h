// Helpers for layers. In the compiler, a layer is a convolution, a transposed convolution or a linear layer.
#pragma once

#include "compiler/graph/graph.h"
#include "ops/binary.h"
#include "ops/conv.h"

namespace dragonet {

inline bool is_layer(const Op& op) {
  return op.as<ops::Conv>() != nullptr || op.as<ops::ConvTranspose>() != nullptr || op.as<ops::Linear>() != nullptr;
}

// A routed linear (a mixture of experts) has a weight and a bias like a layer. But it takes no fused activation or
// residual, and no pass rewrites it.
inline bool is_routed(const Op& op) { return op.as<ops::RoutedLinear>() != nullptr; }

inline bool has_constant_parameters(const Graph& graph, const Node& node) {
  return is_layer(node.op) && graph.is_constant(node.inputs[ops::kWeight]) &&
         graph.is_constant(node.inputs[ops::kBias]);
}

// Returns the attributes of a convolution or a transposed convolution, or null for any other operator.
inline const ops::Conv* any_conv(const Op& op) {
  const auto* forward = op.as<ops::Conv>();
  return forward != nullptr ? forward : op.as<ops::ConvTranspose>();
}

// Returns the number of groups of a convolution, transposed or not, and 1 for any other operator.
inline int64_t conv_groups(const Op& op) { return any_conv(op) != nullptr ? any_conv(op)->groups : 1; }

// Returns the channel axis of a layer's or a norm's input and result, in PyTorch's layout.
inline int64_t channel_axis(const Graph& graph, const Node& node) {
  return any_conv(node.op) != nullptr ? 1 : graph.type(node.outputs[0]).rank() - 1;
}

// Returns the activation that is fused into `op`, which is empty if there is none.
inline ops::Activation activation_of(const Op& op) {
  if (const auto* conv = any_conv(op)) return conv->activation;
  if (const auto* linear = op.as<ops::Linear>()) return linear->activation;
  const auto* binary = op.as<ops::Binary>();
  return binary != nullptr ? binary->activation : ops::Activation();
}

// Returns a copy of `op` with `activation` fused in, or nothing if `op` cannot take one or already has one. An empty
// `activation` removes the fused one.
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

// Returns whether `op` is a layer with no fused activation or residual, and so is linear in its weight and bias.
inline bool is_bare_layer(const Op& op, size_t input_count) {
  return is_layer(op) && input_count == 3 && activation_of(op).empty();
}

}  // namespace dragonet
