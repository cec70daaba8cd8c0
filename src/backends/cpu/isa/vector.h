// The portable vector layer. Every file that includes it is compiled once for each instruction set, into the namespace
// DGN_ISA. Such code must not instantiate a library template that might not be inlined: the linker keeps one copy of
// each instantiation, and could give the AVX2 copy to a processor without AVX2.
#pragma once

#include <cstdint>

#include "backends/cpu/isa/isa.h"

// An extension uses the vectors of the instruction set that it extends.
#if defined(DGN_ISA_VNNI)
#define DGN_ISA_AVX512
#elif defined(DGN_ISA_DOTPROD) || defined(DGN_ISA_I8MM) || defined(DGN_ISA_FP16)
#define DGN_ISA_NEON
#endif

#if defined(DGN_ISA_AVX2) || defined(DGN_ISA_AVX512)
#include <immintrin.h>
#elif defined(DGN_ISA_NEON)
#include <arm_neon.h>
#endif

#define DGN_INLINE [[gnu::always_inline]] inline
// Accumulators stay in registers only if the loops over them are unrolled.
#define DGN_UNROLL _Pragma("GCC unroll 32")
#define DGN_NO_UNROLL _Pragma("GCC unroll 1")

namespace dragonet::cpu::DGN_ISA {

#if defined(DGN_ISA_AVX512)
inline constexpr int64_t kLanes = 16;
#elif defined(DGN_ISA_AVX2)
inline constexpr int64_t kLanes = 8;
#else
inline constexpr int64_t kLanes = 4;
#endif

using Vec [[gnu::vector_size(kLanes * 4)]] = float;
using Ints [[gnu::vector_size(kLanes * 4)]] = int32_t;
using Wrapping [[gnu::vector_size(kLanes * 4)]] = uint32_t;
using Shorts [[gnu::vector_size(kLanes * 4)]] = int16_t;

// Adding this to a float under 2^22 rounds it to the nearest integer, with ties to even, and leaves that integer in the
// low bits.
inline constexpr float kRounder = 0x1.8p23F;

DGN_INLINE Vec splat(float value) { return value - Vec{}; }
DGN_INLINE Ints bits(Vec v) { return __builtin_bit_cast(Ints, v); }
DGN_INLINE Vec from_bits(Ints v) { return __builtin_bit_cast(Vec, v); }

template <class T>
DGN_INLINE T read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}
DGN_INLINE void write(void* to, auto value) { __builtin_memcpy(to, &value, sizeof value); }

DGN_INLINE Vec load(const float* from) { return read<Vec>(from); }
DGN_INLINE void store(float* to, Vec v) { write(to, v); }

// at_least and at_most keep a NaN in `v`. load_first loads `count` lanes, fewer than kLanes, and zeroes the rest.
#if defined(DGN_ISA_AVX512)

DGN_INLINE __mmask16 first_bits(int64_t count) { return static_cast<__mmask16>((1U << count) - 1); }
DGN_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return _mm512_fmadd_ps(a, b, c); }
DGN_INLINE Vec at_least(Vec v, Vec low) { return low > v ? low : v; }
DGN_INLINE Vec at_most(Vec v, Vec high) { return high < v ? high : v; }
DGN_INLINE Vec sqrt(Vec v) { return _mm512_maskz_sqrt_ps(first_bits(kLanes), v); }
DGN_INLINE Ints lane_numbers() { return Ints{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15}; }
DGN_INLINE Vec load_first(const float* from, int64_t count) { return _mm512_maskz_loadu_ps(first_bits(count), from); }

#elif defined(DGN_ISA_AVX2)

DGN_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return _mm256_fmadd_ps(a, b, c); }
DGN_INLINE Vec at_least(Vec v, Vec low) { return _mm256_max_ps(low, v); }
DGN_INLINE Vec at_most(Vec v, Vec high) { return _mm256_min_ps(high, v); }
DGN_INLINE Vec sqrt(Vec v) { return _mm256_sqrt_ps(v); }
DGN_INLINE Ints lane_numbers() { return Ints{0, 1, 2, 3, 4, 5, 6, 7}; }
DGN_INLINE Vec load_first(const float* from, int64_t count) {
  return _mm256_maskload_ps(from, __builtin_bit_cast(__m256i, lane_numbers() < static_cast<int32_t>(count)));
}

#else

DGN_INLINE Ints lane_numbers() { return Ints{0, 1, 2, 3}; }
DGN_INLINE Vec load_first(const float* from, int64_t count) {
  return Vec{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}
#if defined(DGN_ISA_NEON)
DGN_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return vfmaq_f32(c, a, b); }
DGN_INLINE Vec at_least(Vec v, Vec low) { return vmaxq_f32(v, low); }
DGN_INLINE Vec at_most(Vec v, Vec high) { return vminq_f32(v, high); }
DGN_INLINE Vec sqrt(Vec v) { return vsqrtq_f32(v); }
#else
DGN_INLINE Vec mul_add(Vec a, Vec b, Vec c) { return a * b + c; }
DGN_INLINE Vec at_least(Vec v, Vec low) { return low > v ? low : v; }
DGN_INLINE Vec at_most(Vec v, Vec high) { return high < v ? high : v; }
DGN_INLINE Vec sqrt(Vec v) {
  return Vec{__builtin_sqrtf(v[0]), __builtin_sqrtf(v[1]), __builtin_sqrtf(v[2]), __builtin_sqrtf(v[3])};
}
#endif

#endif

// Computes sum += a * b in assembly, which keeps the accumulator in its register and the instructions in the order
// written. With intrinsics, GCC interleaves the unrolled steps, runs out of registers, and spills an accumulator.
DGN_INLINE void multiply_add_in_place(Vec& sum, float a, Vec b) {
#if defined(DGN_ISA_AVX2)
  asm volatile("vfmadd231ps %2, %1, %0" : "+x"(sum) : "x"(splat(a)), "x"(b));
#elif defined(DGN_ISA_NEON)
  asm volatile("fmla %0.4s, %2.4s, %1.s[0]" : "+w"(sum) : "w"(a), "w"(b));
#else
  sum = mul_add(splat(a), b, sum);
#endif
}

// Hides a value's origin from the optimizer. GCC would otherwise hoist everything derived from it out of the loop, and
// keep that on the stack.
template <class T>
DGN_INLINE T opaque(T value) {
  asm volatile("" : "+r"(value));
  return value;
}

// These load and store the first min(count, kLanes) lanes. `count` must be at least 1.
DGN_INLINE Vec load(const float* from, int64_t count) { return count >= kLanes ? load(from) : load_first(from, count); }
DGN_INLINE void store(float* to, Vec v, int64_t count) {
  if (count >= kLanes) return store(to, v);
#if defined(DGN_ISA_AVX512)
  _mm512_mask_storeu_ps(to, first_bits(count), v);
#else
  // This stores lane by lane, because AVX2's masked store takes about 40 operations on AMD's cores.
  DGN_UNROLL
  for (int lane = 0; lane < kLanes - 1; ++lane) {
    if (lane < count) to[lane] = v[lane];
  }
#endif
}

// Calls `body(index, lanes)` for each vector of `count` floats; `lanes` is a constant for all but the last.
DGN_INLINE void for_each_vector(int64_t count, auto body) {
  int64_t index = 0;
  // NEON's vectors are so short that loop overhead matters.
#if defined(DGN_ISA_NEON)
#pragma GCC unroll 4
#endif
  for (; index + kLanes <= count; index += kLanes) body(index, kLanes);
  if (index < count) body(index, (count - index) % kLanes);
}

// Returns `v` in the first `count` lanes, and `rest` in the others.
DGN_INLINE Vec first_lanes(Vec v, int64_t count, Vec rest) {
  return count >= kLanes ? v : (lane_numbers() < static_cast<int32_t>(count) ? v : rest);
}

DGN_INLINE Vec clamped(Vec v, Clamp clamp) { return at_most(at_least(v, splat(clamp.low)), splat(clamp.high)); }
DGN_INLINE Vec abs(Vec v) { return from_bits(bits(v) & INT32_MAX); }
DGN_INLINE Vec with_sign_of(Vec magnitude, Vec sign) { return from_bits(bits(magnitude) | (bits(sign) & INT32_MIN)); }
DGN_INLINE Ints is_nan(Vec v) { return v != v; }  // NOLINT(misc-redundant-expression)

// These propagate a NaN in either operand.
#if defined(DGN_ISA_AVX512)
DGN_INLINE Vec max(Vec a, Vec b) { return _mm512_mask_max_ps(b, _mm512_cmp_ps_mask(b, b, _CMP_ORD_Q), b, a); }
#elif defined(DGN_ISA_NEON)
DGN_INLINE Vec max(Vec a, Vec b) { return vmaxq_f32(a, b); }
#else
DGN_INLINE Vec max(Vec a, Vec b) { return from_bits(bits(at_least(a, b)) | is_nan(b)); }
#endif
DGN_INLINE Vec min(Vec a, Vec b) { return from_bits(bits(at_most(a, b)) | is_nan(b)); }

// Reduces all lanes with `combine`, as a tree, and leaves the result in every lane.
DGN_INLINE Vec across_lanes(Vec v, auto combine) {
#if defined(DGN_ISA_AVX512)
  v = combine(v, __builtin_shufflevector(v, v, 8, 9, 10, 11, 12, 13, 14, 15, 0, 1, 2, 3, 4, 5, 6, 7));
  v = combine(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15, 8, 9, 10, 11));
  v = combine(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5, 10, 11, 8, 9, 14, 15, 12, 13));
  return combine(v, __builtin_shufflevector(v, v, 1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 13, 12, 15, 14));
#elif defined(DGN_ISA_AVX2)
  v = combine(v, __builtin_shufflevector(v, v, 4, 5, 6, 7, 0, 1, 2, 3));
  v = combine(v, __builtin_shufflevector(v, v, 2, 3, 0, 1, 6, 7, 4, 5));
  return combine(v, __builtin_shufflevector(v, v, 1, 0, 3, 2, 5, 4, 7, 6));
#else
  v = combine(v, __builtin_shufflevector(v, v, 2, 3, 0, 1));
  return combine(v, __builtin_shufflevector(v, v, 1, 0, 3, 2));
#endif
}

// Returns x / scale, clamped to the grid and rounded, plus kRounder. A NaN becomes the lower bound.
DGN_INLINE Vec quantize_shifted(Vec x, const Grid& grid) {
  const Vec scaled = x * grid.inverse_scale;
#if defined(DGN_ISA_AVX2)
  return at_most(at_least(splat(grid.least), scaled), splat(grid.most)) + kRounder;
#else
  return at_most(scaled > grid.least ? scaled : splat(grid.least), splat(grid.most)) + kRounder;
#endif
}

DGN_INLINE int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

}  // namespace dragonet::cpu::DGN_ISA
