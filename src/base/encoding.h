#pragma once

#include <cstdint>

#include "base/result.h"

namespace dragonet {

// Evenly spaced real numbers: (code - zero) * scale, for each unsigned code of `bits` bits.
struct Encoding {
  int64_t bits = 0;  // 8 or 16; 0 for a tensor that is not quantized.
  double scale = 0;  // A float's value; 0 if it is chosen in each call, from the tensor itself.
  int64_t zero = 0;

  // The finest one that holds `low`, `high` and, exactly, 0.
  static Encoding spanning(double low, double high, int64_t bits);

  explicit operator bool() const { return bits != 0; }
  bool is_per_call() const { return bits != 0 && scale == 0; }
  int64_t max_quantized() const { return (int64_t{1} << bits) - 1; }
  double real(int64_t code) const { return static_cast<double>(code - zero) * scale; }
  double low() const { return real(0); }
  double high() const { return real(max_quantized()); }
  // Rounds as PyTorch does: a product in float, then to the nearest even integer. NaN gives the first code.
  float inverse_scale() const { return 1 / static_cast<float>(scale); }
  int64_t quantize(float value) const;
  // That it is quantized, with a fixed scale.
  Status validate() const;

  bool operator==(const Encoding&) const = default;
  void fields(auto& field) {
    field("bits", bits);
    field("scale", scale);
    field("zero", zero);
  }
};

// Adding it to a float of under 2^22 rounds that to the nearest even integer, and leaves it in the low bits.
inline constexpr float kRounder = 0x1.8p23F;

inline int64_t Encoding::quantize(float value) const {
  const float steps = value * inverse_scale();
  const auto least = static_cast<float>(-zero);
  const auto most = static_cast<float>(max_quantized() - zero);
  const float bounded = steps > least ? (steps < most ? steps : most) : least;
  return static_cast<int64_t>(bounded + kRounder - kRounder) + zero;
}

}  // namespace dragonet
