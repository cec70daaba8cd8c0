// On the NPU a float is fp16 or a code, every integer is int32, and bool is itself.
#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "base/tensor.h"

namespace dragonet::qnn {

// The values of a mask that fp16 cannot hold become these, which leave room to add scores or another mask without
// overflow. Infinity stays apart, because attention gives zeros for a row of it and an average for a row of finite
// values.
inline constexpr double kLargeMask = 16384;
inline constexpr double kInfiniteMask = 49152;
double saturated(double mask);

Element element_for(DType dtype);
// Codes are counted as floats.
DType dtype_of(Element element);

// Integers saturate; floats do if they are a mask. With `holds_fills` a mask is compressed first.
void narrow(const TensorView& from, Element element, std::byte* to, bool is_mask, bool holds_fills = false);

// Between floats and unsigned codes.
void encode(const TensorView& from, const Encoding& encoding, std::byte* to);
void decode(const std::byte* from, const Encoding& encoding, const TensorView& to);

}  // namespace dragonet::qnn
