#include "compiler/graph/stored_weight.h"

#include <algorithm>
#include <cmath>

namespace dragonet {

std::shared_ptr<const StoredWeight> StoredWeight::scaled(int exponent) const {
  const auto read_scaled = [read = read_, factor = std::ldexp(1.0F, exponent)] {
    const Tensor plain = read();
    const Result<Tensor> product = Tensor::allocate(plain.type);
    if (!product.ok()) throw std::bad_alloc();
    std::ranges::transform(std::span(plain.view().as<float>(), plain.type.elements()), product->view().as<float>(),
                           [&](float value) { return value * factor; });
    return *product;
  };
  return scaled_.try_emplace(exponent, std::make_shared<StoredWeight>(type_.shape, read_scaled)).first->second;
}

}  // namespace dragonet
