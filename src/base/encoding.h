#pragma once

#include <cstdint>

#include "base/result.h"

namespace dragonet {

// An affine quantization: an unsigned value q of `bits` bits stands for (q - zero) * scale.
struct Encoding {
  int64_t bits = 0;  // 8 or 16; 0 for a tensor that is not quantized.
  double scale = 0;  // Exactly representable in fp32. 0 means dynamic quantization: each call chooses the scale.
  int64_t zero = 0;  // The zero point.

  // Returns the encoding with the smallest scale that covers `low` and `high` and represents 0 exactly.
  static Encoding spanning(double low, double high, int64_t bits);

  explicit operator bool() const { return bits != 0; }
  bool is_per_call() const { return bits != 0 && scale == 0; }
  int64_t max_quantized() const { return (int64_t{1} << bits) - 1; }
  double real(int64_t quantized) const { return static_cast<double>(quantized - zero) * scale; }
  double low() const { return real(0); }
  double high() const { return real(max_quantized()); }
  // Quantizes as PyTorch does: multiplies by the inverse scale in fp32, then rounds half to even. NaN gives 0.
  float inverse_scale() const { return 1 / static_cast<float>(scale); }
  int64_t quantize(float value) const;
  // Checks that the encoding has 8 or 16 bits, a fixed scale and a zero point in range.
  Status validate() const;

  bool operator==(const Encoding&) const = default;
  void fields(auto& field) {
    field("bits", bits);
    field("scale", scale);
    field("zero", zero);
  }
};

// Adding this to a float below 2^22 rounds the float half to even, and leaves the integer in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

inline int64_t Encoding::quantize(float value) const {
  const float scaled = value * inverse_scale();
  const auto least = static_cast<float>(-zero);
  const auto most = static_cast<float>(max_quantized() - zero);
  const float bounded = scaled > least ? (scaled < most ? scaled : most) : least;
  return static_cast<int64_t>(bounded + kRounder - kRounder) + zero;
}

}  // namespace dragonet
