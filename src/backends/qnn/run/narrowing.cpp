#include "backends/qnn/run/narrowing.h"

#include <cmath>

#include "base/half.h"
#include "base/mask_fills.h"

namespace dragonet::qnn {
namespace {

// float32 gets a separate loop, which avoids testing the dtype for each element.
template <class Quantized>
void encode_as(const TensorView& from, Encoding encoding, Quantized* to) {
  const int64_t count = from.type.elements();
  if (from.type.dtype == DType::kFloat32) {
    std::transform(from.as<float>(), from.as<float>() + count, to,
                   [=](float x) { return static_cast<Quantized>(encoding.quantize(x)); });
    return;
  }
  for (int64_t i = 0; i < count; ++i)
    to[i] = static_cast<Quantized>(encoding.quantize(static_cast<float>(from.get(i))));
}

template <class Quantized>
void decode_as(const Quantized* from, Encoding encoding, const TensorView& to) {
  const int64_t count = to.type.elements();
  if (to.type.dtype == DType::kFloat32) {
    std::transform(from, from + count, to.as<float>(),
                   [=](Quantized value) { return static_cast<float>(encoding.real(value)); });
    return;
  }
  for (int64_t i = 0; i < count; ++i) to.set(i, encoding.real(from[i]));
}

}  // namespace

void encode(const TensorView& from, const Encoding& encoding, std::byte* to) {
  if (encoding.bits == 8) return encode_as(from, encoding, reinterpret_cast<uint8_t*>(to));
  encode_as(from, encoding, reinterpret_cast<uint16_t*>(to));
}

void decode(const std::byte* from, const Encoding& encoding, const TensorView& to) {
  if (encoding.bits == 8) return decode_as(reinterpret_cast<const uint8_t*>(from), encoding, to);
  decode_as(reinterpret_cast<const uint16_t*>(from), encoding, to);
}

Element element_for(DType dtype) {
  if (is_float(dtype)) return Element::kFloat16;
  return dtype == DType::kBool ? Element::kBool : Element::kInt32;
}

DType dtype_of(Element element) {
  using enum DType;
  return std::array{
      kFloat16, kFloat32, kInt32, kInt32, kBool, kFloat16, kFloat16, kInt8, kInt32}[static_cast<size_t>(element)];
}

double saturated(double mask) {
  return std::fabs(mask) >= kHalfMax ? std::copysign(std::isinf(mask) ? kInfiniteMask : kLargeMask, mask) : mask;
}

void narrow(const TensorView& from, Element element, std::byte* to, bool is_mask, bool holds_fills) {
  const TensorView target{{dtype_of(element), from.shape()}, to};
  const int64_t count = from.type.elements();
  if (from.type.dtype == DType::kInt64) {
    for (int64_t i = 0; i < count; ++i) {
      target.as<int32_t>()[i] = static_cast<int32_t>(std::clamp<int64_t>(from.as<int64_t>()[i], INT32_MIN, INT32_MAX));
    }
  } else if (is_mask && is_float(from.type.dtype)) {
    for (int64_t i = 0; i < count; ++i) {
      const double value = from.get(i);
      target.set(i, saturated(holds_fills ? compressed_fill(value) : value));
    }
  } else {
    convert(from, target);
  }
}

}  // namespace dragonet::qnn
