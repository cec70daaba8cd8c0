// Convolutions and linears, which the fusing passes treat alike.
#pragma once

#include "ops/binary.h"
#include "ops/conv.h"

namespace dragonet::passes {

inline bool is_layer(const Op& op) {
  return op.as<ops::Conv>() != nullptr || op.as<ops::ConvTranspose>() != nullptr || op.as<ops::Linear>() != nullptr;
}

// A copy of `op` that ends in `activation`, if it can take one and has none yet.
inline std::optional<Op> with_activation(const Op& op, const ops::Unary& activation) {
  std::optional<Op> result;
  const auto attempt = [&]<class T>(const T* typed) {
    if (typed == nullptr || !typed->activation.empty()) return;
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
  return is_layer(op) && input_count == 3 && with_activation(op, {}).has_value();
}

}  // namespace dragonet::passes
