// Conversions between float and the two 16-bit formats, rounding to nearest even.
#pragma once

#include <bit>
#include <cstdint>

namespace dragonet {

inline constexpr double kHalfMax = 65504;

#if defined(__aarch64__)

inline float from_half(uint16_t half) { return std::bit_cast<__fp16>(half); }
inline uint16_t to_half(float value) { return std::bit_cast<uint16_t>(static_cast<__fp16>(value)); }

#else

inline float from_half(uint16_t half) {
  const uint32_t sign = static_cast<uint32_t>(half & 0x8000U) << 16;
  const uint32_t shifted = static_cast<uint32_t>(half & 0x7fffU) << 13;
  // The exponent biases differ by 127 - 15 = 112; multiplying also normalises subnormals.
  const auto finite = std::bit_cast<uint32_t>(std::bit_cast<float>(shifted) * 0x1p112F);
  return std::bit_cast<float>(sign | ((half & 0x7c00U) == 0x7c00U ? shifted | 0x7f800000U : finite));
}

inline uint16_t to_half(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7fffffffU;
  uint32_t half = 0;
  if (magnitude >= std::bit_cast<uint32_t>(0x1p16F)) {
    half = magnitude > 0x7f800000U ? 0x7e00U : 0x7c00U;
  } else if (magnitude < std::bit_cast<uint32_t>(0x1p-14F)) {
    // Floats just above 0.5 are 2^-24 apart, like subnormal fp16 values, so the addition does the rounding.
    half = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else {
    half = (magnitude - (112U << 23) + 0xfffU + ((magnitude >> 13) & 1U)) >> 13;
  }
  return static_cast<uint16_t>(((bits >> 16) & 0x8000U) | half);
}

#endif

inline float from_bfloat(uint16_t bfloat) { return std::bit_cast<float>(static_cast<uint32_t>(bfloat) << 16); }

inline uint16_t to_bfloat(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fc0;
  return static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

}  // namespace dragonet
