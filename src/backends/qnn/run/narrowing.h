// Conversions to and from the NPU's types. There a float is fp16 or quantized, every integer is int32, and bool stays
// bool.
#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "base/tensor.h"

namespace dragonet::qnn {

// Mask values that fp16 cannot hold saturate to these magnitudes, which leave room to add scores or another mask
// without overflow. Infinity keeps a separate value, because attention gives zeros for a row of infinities but an
// average for a row of finite values.
inline constexpr double kLargeMask = 16384;
inline constexpr double kInfiniteMask = 49152;
double saturated(double mask);

Element element_for(DType dtype);
// A quantized activation counts as fp16.
DType dtype_of(Element element);

// Converts to `element`. Integers saturate, and floats saturate if they are a mask. With `holds_fills`, a mask first
// goes through compressed_fill().
void narrow(const TensorView& from, Element element, std::byte* to, bool is_mask, bool holds_fills = false);

// These quantize floats to unsigned values, and dequantize them.
void encode(const TensorView& from, const Encoding& encoding, std::byte* to);
void decode(const std::byte* from, const Encoding& encoding, const TensorView& to);

}  // namespace dragonet::qnn
