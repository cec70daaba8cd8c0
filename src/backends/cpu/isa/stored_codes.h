// Between vectors of floats and the codes of a tensor.
#pragma once

#include "backends/cpu/isa/vector.h"

namespace dragonet::cpu::DGN_ISA {

// As many codes as four vectors of floats have.
using CodeVector [[gnu::vector_size(sizeof(Vec))]] = StoredCode;
inline constexpr int64_t kCodeLanes = sizeof(Vec);

// Loads and stores of `count` codes, or of all if there are more.
#if defined(DGN_ISA_AVX512)
DGN_INLINE __mmask64 first_bytes(int64_t count) { return count >= kCodeLanes ? ~0ULL : (1ULL << count) - 1; }
DGN_INLINE CodeVector load_codes(const StoredCode* from, int64_t count) {
  return __builtin_bit_cast(CodeVector, _mm512_maskz_loadu_epi8(first_bytes(count), from));
}
DGN_INLINE void store_codes(StoredCode* to, CodeVector codes, int64_t count) {
  _mm512_mask_storeu_epi8(to, first_bytes(count), __builtin_bit_cast(__m512i, codes));
}
#else
DGN_INLINE CodeVector load_codes(const StoredCode* from, int64_t count) {
  if (count >= kCodeLanes) return read<CodeVector>(from);
  CodeVector codes{};
  __builtin_memcpy(&codes, from, count);
  return codes;
}
DGN_INLINE void store_codes(StoredCode* to, CodeVector codes, int64_t count) {
  if (count >= kCodeLanes) return write(to, codes);
  __builtin_memcpy(to, &codes, count);
}
#endif

// One vector of codes as they are stored, or its first `lanes`.
DGN_INLINE Ints load_as_ints(const StoredCode* from, int64_t lanes) {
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

// Writes floats as they are, after a clamp.
class FloatWriter {
 public:
  using Element = float;

  DGN_INLINE FloatWriter(const Rows& /*out*/, Clamp clamp) : low_(splat(clamp.low)), high_(splat(clamp.high)) {}

  // What a value must be multiplied by before it is put.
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

// Writes counts of steps as the nearest codes, after a clamp.
class CodeWriter {
 public:
  using Element = StoredCode;

  DGN_INLINE CodeWriter(const Rows& out, Clamp clamp) : factor_(1 / out.scale), zero_(out.zero + kStoredCodeOffset) {
    const Clamp steps{static_cast<float>(-out.zero), static_cast<float>(255 - out.zero)};
    low_ = clamped(splat(clamp.low * factor_), steps);
    high_ = clamped(splat(clamp.high * factor_), steps);
    low_ = at_most(low_, high_);
    least_ = CodeVector{} + static_cast<StoredCode>(nearest(low_)[0]);
    most_ = CodeVector{} + static_cast<StoredCode>(nearest(high_)[0]);
  }

  DGN_INLINE float factor() const { return factor_; }

  DGN_INLINE void put(StoredCode* to, const Vec (&v)[1], int64_t lanes) const {
    using Narrow [[gnu::vector_size(kLanes)]] = StoredCode;
#if defined(DGN_ISA_AVX2)
    const auto both = __builtin_bit_cast(__m256i, nearest(bounded(v[0])));
    const __m128i shorts = _mm_packs_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1));
    const auto codes = __builtin_bit_cast(Narrow, _mm_packus_epi16(shorts, shorts)[0]);
#else
    const auto codes = __builtin_convertvector(nearest(bounded(v[0])), Narrow);
#endif
    if (lanes >= kLanes) return write(to, codes);
#if defined(DGN_ISA_AVX512)
    _mm_mask_storeu_epi8(to, first_bits(lanes), __builtin_bit_cast(__m128i, codes));
#else
    for (int lane = 0; lane < lanes; ++lane) to[lane] = codes[lane];
#endif
  }

  // Narrowing saturates, so four vectors share most of the clamp.
  DGN_INLINE void put(StoredCode* to, const Vec (&v)[4], int64_t /*lanes*/) const {
#if defined(DGN_ISA_AVX512)
    const auto whole = [&](int j) { return _mm512_maskz_cvtps_epi32(first_bits(kLanes), at_most(v[j], high_)); };
    const auto shorts = [&](int j) {
      return _mm512_adds_epi16(_mm512_packs_epi32(whole(j), whole(j + 1)),
                               _mm512_set1_epi16(static_cast<int16_t>(zero_)));
    };
    const auto fours = __builtin_bit_cast(Ints, _mm512_packus_epi16(shorts(0), shorts(2)));
    const auto codes = __builtin_bit_cast(
        CodeVector, __builtin_shufflevector(fours, fours, 0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15));
    write(to, codes > least_ ? codes : least_);
#elif defined(DGN_ISA_AVX2)
    const auto whole = [&](int j) { return _mm256_cvtps_epi32(at_most(v[j], high_)); };
    const auto shorts = [&](int j) {
      return _mm256_adds_epi16(_mm256_packs_epi32(whole(j), whole(j + 1)),
                               _mm256_set1_epi16(static_cast<int16_t>(zero_)));
    };
    const auto fours = __builtin_bit_cast(Ints, _mm256_packus_epi16(shorts(0), shorts(2)));
    const auto codes = __builtin_bit_cast(CodeVector, __builtin_shufflevector(fours, fours, 0, 4, 1, 5, 2, 6, 3, 7));
    write(to, codes > least_ ? codes : least_);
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
  // A NaN takes the lower bound.
  DGN_INLINE Vec bounded(Vec steps) const { return at_most(steps > low_ ? steps : low_, high_); }
  DGN_INLINE Ints nearest(Vec steps) const { return bits(steps + kRounder) + (zero_ - bits(splat(kRounder))); }

  float factor_;
  int32_t zero_;
  Vec low_, high_;
  CodeVector least_, most_;
};

}  // namespace dragonet::cpu::DGN_ISA
