// Transcendental functions, accurate to a few parts in ten million, with IEEE's results for infinities and NaN.
#pragma once

#include "backends/cpu/isa/vector.h"

namespace dragonet::cpu::DGN_ISA {

inline constexpr float kInfinity = __builtin_inff();

// Evaluates a polynomial whose coefficients are given from the highest power down.
template <class... Rest>
DGN_INLINE Vec polynomial(Vec x, float highest, Rest... rest) {
  Vec sum = splat(highest);
  ((sum = mul_add(sum, x, splat(rest))), ...);
  return sum;
}

// Results that would be subnormal are flushed to zero, because arithmetic on subnormals is slow.
DGN_INLINE Vec exp(Vec x) {
  constexpr float kSmallest = -86.9F;
  const Vec bounded = clamped(x, {kSmallest, 89});
  // This rounds to an integer n. The 126 makes the low bits the exponent field of 2^(n - 1), which unlike 2^n stays
  // finite up to the largest result.
  constexpr float kShift = kRounder + 126;
  const Vec shifted = mul_add(bounded, splat(1.44269504F), splat(kShift));
  const Vec n = shifted - kShift;
  // ln 2 is split in two parts. The first has so few bits that multiplying it by n is exact.
  const Vec r = mul_add(n, splat(2.12194440e-4F), mul_add(n, splat(-0.693359375F), bounded));
  // This is twice the minimax polynomial of this degree for |r| <= ln 2 / 2. Its relative error is 1e-7.
  const Vec series = polynomial(r, 0.0165805675F, 0.0837961974F, 0.333352752F, 0.999982966F, 1.99999941F, 2.0F);
#if defined(DGN_ISA_AVX512)
  return _mm512_maskz_scalef_ps(_mm512_cmp_ps_mask(x, splat(kSmallest), _CMP_NLT_UQ), series, n - 1);
#else
  return x < kSmallest ? Vec{} : series * from_bits((bits(shifted) & 0xff) << 23);
#endif
}

DGN_INLINE Vec log(Vec x) {
  const Ints subnormal = x < 0x1p-126F;
  const Ints magnitude = bits(abs(subnormal ? x * 0x1p24F : x));
  // x = m * 2^e with m between 1/sqrt(2) and sqrt(2), and log m = 2 atanh((m - 1) / (m + 1)).
  const Ints from_root = magnitude - bits(splat(0.70710678F));
  const Vec m = from_bits((from_root & 0x7fffff) + bits(splat(0.70710678F)));
  const Vec e = __builtin_convertvector((from_root >> 23) - (subnormal & 24), Vec);
  const Vec s = (m - 1) / (m + 1);
  const Vec result =
      mul_add(e, splat(0.69314718F), s * polynomial(s * s, 2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3, 2.0F));
  return x > 0 ? (x < kInfinity ? result : x) : (x == 0 ? splat(-kInfinity) : splat(__builtin_nanf("")));
}

DGN_INLINE Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }

DGN_INLINE Vec tanh(Vec x) {
  // Near zero the closed form cancels, and Taylor's series is short.
  const Vec series = x * polynomial(x * x, 62.0F / 2835, -17.0F / 315, 2.0F / 15, -1.0F / 3, 1.0F);
  return abs(x) < 0.3F ? series : with_sign_of(1 - 2 / (exp(2 * abs(x)) + 1), x);
}

// erfc(x) for x >= 0, within 1.5e-7: Abramowitz and Stegun, 7.1.26.
DGN_INLINE Vec erfc_of_positive(Vec x) {
  const Vec t = 1 / mul_add(x, splat(0.3275911F), splat(1));
  return t * polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F) * exp(-x * x);
}

DGN_INLINE Vec erf(Vec x) {
  const Vec series =
      x * 1.12837917F * polynomial(x * x, -1.0F / 1320, 1.0F / 216, -1.0F / 42, 1.0F / 10, -1.0F / 3, 1.0F);
  return abs(x) < 0.5F ? series : with_sign_of(abs(1 - erfc_of_positive(abs(x))), x);
}

DGN_INLINE Vec gelu(Vec x) {
  const Vec tail = 0.5F * erfc_of_positive(abs(x) * 0.70710678F);
  return x * (x < 0 ? tail : 1 - tail);
}

// From M. Giles, "Approximating the erfinv function", in the version for fp32.
DGN_INLINE Vec erfinv(Vec x) {
  const Vec w = -log((1 - x) * (1 + x));
  const Vec centre = polynomial(w - 2.5F, 2.81022636e-8F, 3.43273939e-7F, -3.5233877e-6F, -4.39150654e-6F,
                                2.1858087e-4F, -1.25372503e-3F, -4.17768164e-3F, 0.246640727F, 1.50140941F);
  const Vec tails = polynomial(sqrt(w) - 3, -2.00214257e-4F, 1.00950558e-4F, 1.34934322e-3F, -3.67342844e-3F,
                               5.73950773e-3F, -7.6224613e-3F, 9.43887047e-3F, 1.00167406F, 2.83297682F);
  return x * (w < 5 ? centre : (w == kInfinity ? w : tails));
}

// Returns sqrt(a^2 + b^2). It works from the ratio of the two, because a square could overflow or underflow.
DGN_INLINE Vec hypotenuse(Vec a, Vec b) {
  constexpr float kEndless = __builtin_inff();
  const Vec larger = max(abs(a), abs(b));
  const Vec ratio = larger == 0 ? Vec{} : min(abs(a), abs(b)) / larger;
  return ((abs(a) == kEndless) | (abs(b) == kEndless)) != 0 ? Vec{} + kEndless : larger * sqrt(1 + ratio * ratio);
}

}  // namespace dragonet::cpu::DGN_ISA
