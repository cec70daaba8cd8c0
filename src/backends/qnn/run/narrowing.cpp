#include "backends/qnn/run/narrowing.h"

#include <cmath>

#include "base/half.h"

namespace dragonet::qnn {

Element element_for(DType dtype) {
  if (is_float(dtype)) return Element::kFloat16;
  return dtype == DType::kBool ? Element::kBool : Element::kInt32;
}

DType dtype_of(Element element) {
  using enum DType;
  return std::array{kFloat16, kFloat32, kInt32, kInt32, kBool}[static_cast<size_t>(element)];
}

double saturated(double mask) {
  return std::fabs(mask) >= kHalfMax ? std::copysign(std::isinf(mask) ? kInfiniteMask : kLargeMask, mask) : mask;
}

void narrow(const TensorView& from, std::byte* to, bool is_mask) {
  const TensorView target{{dtype_of(element_for(from.type.dtype)), from.shape()}, to};
  const int64_t count = from.type.elements();
  if (from.type.dtype == DType::kInt64) {
    for (int64_t i = 0; i < count; ++i) {
      target.as<int32_t>()[i] = static_cast<int32_t>(std::clamp<int64_t>(from.as<int64_t>()[i], INT32_MIN, INT32_MAX));
    }
  } else if (is_mask && is_float(from.type.dtype)) {
    for (int64_t i = 0; i < count; ++i) {
      target.set(i, saturated(from.get(i)));
    }
  } else {
    convert(from, target);
  }
}

}  // namespace dragonet::qnn
