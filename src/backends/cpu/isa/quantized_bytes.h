// Loads and stores that convert between vectors of floats and the bytes of a quantized tensor.
#pragma once

#include "backends/cpu/isa/vector.h"

namespace dragonet::cpu::DGN_ISA {

// A vector of bytes, which holds as many values as four vectors of floats.
using ByteVector [[gnu::vector_size(sizeof(Vec))]] = QuantizedByte;
inline constexpr int64_t kByteLanes = sizeof(Vec);

// These load and store the first min(count, kByteLanes) bytes.
#if defined(DGN_ISA_AVX512)
DGN_INLINE __mmask64 first_bytes(int64_t count) { return count >= kByteLanes ? ~0ULL : (1ULL << count) - 1; }
DGN_INLINE ByteVector load_bytes(const QuantizedByte* from, int64_t count) {
  return __builtin_bit_cast(ByteVector, _mm512_maskz_loadu_epi8(first_bytes(count), from));
}
DGN_INLINE void store_bytes(QuantizedByte* to, ByteVector packed, int64_t count) {
  _mm512_mask_storeu_epi8(to, first_bytes(count), __builtin_bit_cast(__m512i, packed));
}
#else
DGN_INLINE ByteVector load_bytes(const QuantizedByte* from, int64_t count) {
  if (count >= kByteLanes) return read<ByteVector>(from);
  ByteVector packed{};
  __builtin_memcpy(&packed, from, count);
  return packed;
}
DGN_INLINE void store_bytes(QuantizedByte* to, ByteVector packed, int64_t count) {
  if (count >= kByteLanes) return write(to, packed);
  __builtin_memcpy(to, &packed, count);
}
#endif

// Loads one vector of stored bytes, or its first `lanes`, as 32-bit integers.
DGN_INLINE Ints load_as_ints(const QuantizedByte* from, int64_t lanes) {
#if defined(DGN_ISA_AVX512)
  const __m128i bytes = lanes >= kLanes ? read<__m128i>(from) : _mm_maskz_loadu_epi8(first_bits(lanes), from);
  return __builtin_bit_cast(Ints, _mm512_maskz_cvtepu8_epi32(first_bits(kLanes), bytes));
#else
  if (lanes < kLanes) {
    Ints some{};
    for (int lane = 0; lane < lanes; ++lane) some[lane] = from[lane];  // NOLINT(bugprone-signed-char-misuse)
    return some;
  }
#if defined(DGN_ISA_AVX2)
  return __builtin_bit_cast(Ints, _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read<int64_t>(from))));
#elif defined(DGN_ISA_NEON)
  return vmovl_s16(vget_low_s16(vmovl_s8(vcreate_s8(read<uint32_t>(from)))));
#else
  return Ints{from[0], from[1], from[2], from[3]};
#endif
#endif
}

// Clamps floats and stores them.
class FloatWriter {
 public:
  using Element = float;

  DGN_INLINE FloatWriter(const Rows& /*out*/, Clamp clamp) : low_(splat(clamp.low)), high_(splat(clamp.high)) {}

  // Returns the factor by which the caller must multiply a value before `put`.
  DGN_INLINE static float factor() { return 1; }
  DGN_INLINE void put(float* to, const Vec (&v)[1], int64_t lanes) const {
    store(to, at_most(at_least(v[0], low_), high_), lanes);
  }
  DGN_INLINE void put(float* to, const Vec (&v)[4], int64_t /*lanes*/) const {
    DGN_UNROLL
    for (int j = 0; j < 4; ++j) store(to + j * kLanes, at_most(at_least(v[j], low_), high_));
  }

 private:
  Vec low_, high_;
};

// Clamps values that the caller has divided by the scale, rounds them, and stores them as quantized bytes.
class QuantizedWriter {
 public:
  using Element = QuantizedByte;

  DGN_INLINE QuantizedWriter(const Rows& out, Clamp clamp)
      : factor_(1 / out.scale), zero_(out.zero + kQuantizedByteOffset) {
    const Clamp scaled{static_cast<float>(-out.zero), static_cast<float>(255 - out.zero)};
    low_ = clamped(splat(clamp.low * factor_), scaled);
    high_ = clamped(splat(clamp.high * factor_), scaled);
    low_ = at_most(low_, high_);
    least_ = ByteVector{} + static_cast<QuantizedByte>(nearest(low_)[0]);
    most_ = ByteVector{} + static_cast<QuantizedByte>(nearest(high_)[0]);
  }

  DGN_INLINE float factor() const { return factor_; }

  DGN_INLINE void put(QuantizedByte* to, const Vec (&v)[1], int64_t lanes) const {
    using Narrow [[gnu::vector_size(kLanes)]] = QuantizedByte;
#if defined(DGN_ISA_AVX2)
    const auto both = __builtin_bit_cast(__m256i, nearest(bounded(v[0])));
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
    const auto packed = __builtin_bit_cast(Narrow, _mm_packus_epi16(shorts, shorts)[0]);
#else
    const auto packed = __builtin_convertvector(nearest(bounded(v[0])), Narrow);
#endif
    if (lanes >= kLanes) return write(to, packed);
#if defined(DGN_ISA_AVX512)
    _mm_mask_storeu_epi8(to, first_bits(lanes), __builtin_bit_cast(__m128i, packed));
#else
    for (int lane = 0; lane < lanes; ++lane) to[lane] = packed[lane];
#endif
  }

  // The narrowing instructions saturate, which does most of the clamping for four vectors at once.
  DGN_INLINE void put(QuantizedByte* to, const Vec (&v)[4], int64_t /*lanes*/) const {
#if defined(DGN_ISA_AVX512)
    const auto whole = [&](int j) { return _mm512_maskz_cvtps_epi32(first_bits(kLanes), at_most(v[j], high_)); };
    const auto shorts = [&](int j) {
      return _mm512_adds_epi16(_mm512_packs_epi32(whole(j), whole(j + 1)),
                               _mm512_set1_epi16(static_cast<int16_t>(zero_)));
    };
    const auto fours = __builtin_bit_cast(Ints, _mm512_packus_epi16(shorts(0), shorts(2)));
    const auto packed = __builtin_bit_cast(
        ByteVector, __builtin_shufflevector(fours, fours, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    write(to, packed > least_ ? packed : least_);
#elif defined(DGN_ISA_AVX2)
    const auto whole = [&](int j) { return _mm256_cvtps_epi32(at_most(v[j], high_)); };
    const auto shorts = [&](int j) {
      return _mm256_adds_epi16(_mm256_packs_epi32(whole(j), whole(j + 1)),
                               _mm256_set1_epi16(static_cast<int16_t>(zero_)));
    };
    const auto fours = __builtin_bit_cast(Ints, _mm256_packus_epi16(shorts(0), shorts(2)));
    const auto packed = __builtin_bit_cast(ByteVector, __builtin_shufflevector(fours, fours, 0, 4, 1, 5, 2, 6, 3, 7));
    write(to, packed > least_ ? packed : least_);
#elif defined(DGN_ISA_NEON)
    const auto shorts = [&](int j) {
      return vqaddq_s16(vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(v[j])), vcvtnq_s32_f32(v[j + 1])),
                        vdupq_n_s16(static_cast<int16_t>(zero_)));
    };
    write(to, vminq_s8(vmaxq_s8(vqmovn_high_s16(vqmovn_s16(shorts(0)), shorts(2)), least_), most_));
#else
    for (int j = 0; j < 4; ++j) put(to + j * kLanes, {v[j]}, kLanes);
#endif
  }

 private:
  // A NaN becomes the lower bound.
  DGN_INLINE Vec bounded(Vec scaled) const { return at_most(scaled > low_ ? scaled : low_, high_); }
  DGN_INLINE Ints nearest(Vec scaled) const { return bits(scaled + kRounder) + (zero_ - bits(splat(kRounder))); }

  float factor_;
  int32_t zero_;
  Vec low_, high_;
  ByteVector least_, most_;
};

}  // namespace dragonet::cpu::DGN_ISA
