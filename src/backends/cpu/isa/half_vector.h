// A vector of eight fp16 numbers. Armv8.2 computes on them twice as fast as in fp32. AVX2 holds them as floats and
// rounds after each operation, which is slow, but reproduces a phone's results on a workstation. Both raise the
// overflow flag.
#pragma once

#include "backends/cpu/isa/vector.h"

#if defined(DGN_ISA_FP16) || defined(DGN_ISA_AVX2)
#define DGN_HAS_FP16

namespace dragonet::cpu::DGN_ISA {

inline constexpr int64_t kHalfLanes = 8;
using HalfBits [[gnu::vector_size(2 * kHalfLanes)]] = uint16_t;

// The same eight numbers in fp32.
struct Widened {
  Vec v[kHalfLanes / kLanes];
};

#if defined(DGN_ISA_FP16)

using HalfVec = float16x8_t;

DGN_INLINE HalfVec from_half_bits(HalfBits stored) { return __builtin_bit_cast(HalfVec, stored); }
DGN_INLINE HalfBits bits_of(HalfVec v) { return __builtin_bit_cast(HalfBits, v); }
DGN_INLINE Widened widened(HalfVec v) { return {{vcvt_f32_f16(vget_low_f16(v)), vcvt_high_f32_f16(v)}}; }
DGN_INLINE HalfBits narrowed(Widened w) { return bits_of(vcvt_high_f16_f32(vcvt_f16_f32(w.v[0]), w.v[1])); }
DGN_INLINE HalfVec plus(HalfVec a, HalfVec b) { return vaddq_f16(a, b); }
DGN_INLINE HalfVec plus_times(HalfVec sum, HalfVec a, HalfVec b) { return vfmaq_f16(sum, a, b); }
DGN_INLINE HalfVec between(HalfVec v, HalfVec low, HalfVec high) { return vminq_f16(vmaxq_f16(v, low), high); }

#else

using HalfVec = Vec;

DGN_INLINE HalfVec from_half_bits(HalfBits stored) { return _mm256_cvtph_ps(__builtin_bit_cast(__m128i, stored)); }
DGN_INLINE HalfBits bits_of(HalfVec v) {
  return __builtin_bit_cast(HalfBits, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
}
DGN_INLINE Widened widened(HalfVec v) { return {{v}}; }
DGN_INLINE HalfBits narrowed(Widened w) { return bits_of(w.v[0]); }
DGN_INLINE HalfVec plus(HalfVec a, HalfVec b) { return from_half_bits(bits_of(a + b)); }
DGN_INLINE HalfVec plus_times(HalfVec sum, HalfVec a, HalfVec b) { return from_half_bits(bits_of(mul_add(a, b, sum))); }
DGN_INLINE HalfVec between(HalfVec v, HalfVec low, HalfVec high) { return at_most(at_least(v, low), high); }

#endif

// These work like `read` and `write`, but on only the first min(count, 8) numbers.
template <class Eight>
DGN_INLINE Eight read_first(const void* from, int64_t count) {
  if (count >= kHalfLanes) return read<Eight>(from);
  Eight value{};
  __builtin_memcpy(&value, from, count * sizeof value / kHalfLanes);
  return value;
}
DGN_INLINE void write_first(void* to, auto value, int64_t count) {
  if (count >= kHalfLanes) return write(to, value);
  const auto copy = value;
  __builtin_memcpy(to, &copy, count * sizeof value / kHalfLanes);
}

DGN_INLINE HalfVec load_half(const uint16_t* from, int64_t count = kHalfLanes) {
  return from_half_bits(read_first<HalfBits>(from, count));
}
DGN_INLINE HalfVec load_half(const float* from, int64_t count = kHalfLanes) {
  return from_half_bits(narrowed(read_first<Widened>(from, count)));
}
DGN_INLINE HalfVec splat_half(float value) {
  Widened all;
  for (Vec& v : all.v) v = splat(value);
  return from_half_bits(narrowed(all));
}

void half_gemm(const HalfGemm& gemm);
void half_depthwise(const HalfDepthwiseRow& row);

}  // namespace dragonet::cpu::DGN_ISA

#endif
