// Each instruction set's way to multiply quantized operands into exact 32-bit accumulators.
//
// `Accumulators::add` does one step: it multiplies kStepDepth operands of each row, from `k` on, by kStepBytes of a
// panel. If kRearranges is true, `rearrange` must first convert the panel to the layout that `add` reads.
#pragma once

#include "backends/cpu/isa/tiles.h"

namespace dragonet::cpu::DGN_ISA {

inline constexpr int64_t kGroupBytes = 4 * kPanelWidth;

#if defined(DGN_ISA_VNNI) || defined(DGN_ISA_DOTPROD) || defined(DGN_ISA_I8MM)

// VNNI and Arm's dotprod both add four byte products to each lane. VNNI takes one operand unsigned. On Arm this code
// handles only matmuls with few rows, and integer_arm_gemm.cpp handles the others.
#if defined(DGN_ISA_VNNI)
using Operand = uint8_t;
inline constexpr int32_t kOperandOffset = 0;
#else
using Operand = int8_t;
inline constexpr int32_t kOperandOffset = -128;
#endif
inline constexpr int kTileVectors = 4;
inline constexpr int64_t kStepDepth = 4, kStepBytes = kGroupBytes;
inline constexpr bool kRearranges = false;

template <int kRows, int kVectors>
struct Accumulators {
  Ints v[kRows][kVectors];

  DGN_INLINE Ints get(int row, int vector) const { return v[row][vector]; }

#if defined(DGN_ISA_VNNI)
  DGN_INLINE void add(const Operand* const* a, int64_t k, const int8_t* weights, int64_t panel_bytes) {
    Ints w[kVectors];
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) w[j] = read<Ints>(weights + j * panel_bytes);
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Ints x = read<int32_t>(a[i] + k) + Ints{};
      DGN_UNROLL
      // With the intrinsic, GCC copies the accumulator to another register and back.
      for (int j = 0; j < kVectors; ++j) asm("vpdpbusd %2, %1, %0" : "+v"(v[i][j]) : "v"(x), "v"(w[j]));
    }
  }
#else
  DGN_INLINE void add(const Operand* const* a, int64_t k, const int8_t* weights, int64_t /*panel_bytes*/) {
    int8x16_t w[kVectors];
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) w[j] = vld1q_s8(weights + 16 * j);
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const int8x8_t x = vld1_s8(a[i] + k);
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) v[i][j] = vdotq_lane_s32(v[i][j], w[j], x, 0);
    }
  }
#endif
};

#else

// AVX2's byte multiplication saturates, and plain NEON's accumulates in 16 bits. So these instruction sets multiply
// pairs of 16-bit operands.
using Operand = int16_t;
inline constexpr int32_t kOperandOffset = 0;
inline constexpr int kTileVectors = kPanelWidth / kLanes;
inline constexpr int64_t kStepDepth = 2, kStepBytes = kGroupBytes;
inline constexpr bool kRearranges = true;

// Returns bytes `kFirst` and `kFirst + 1` of each lane, sign-extended to 16 bits.
template <int kFirst>
DGN_INLINE Shorts widened(Ints v) {
  using Bytes [[gnu::vector_size(sizeof(Ints))]] = int8_t;
  const auto b = __builtin_bit_cast(Bytes, v);
#define DGN_LANE(at) (at) + kFirst, (at) + kFirst, (at) + kFirst + 1, (at) + kFirst + 1
#define DGN_LANES(at) DGN_LANE(at), DGN_LANE((at) + 4), DGN_LANE((at) + 8), DGN_LANE((at) + 12)
#if defined(DGN_ISA_AVX2)
  return __builtin_bit_cast(Shorts, __builtin_shufflevector(b, b, DGN_LANES(0), DGN_LANES(16))) >> 8;
#else
  return __builtin_bit_cast(Shorts, __builtin_shufflevector(b, b, DGN_LANES(0))) >> 8;
#endif
#undef DGN_LANES
#undef DGN_LANE
}

// Converts an 8-bit panel to int16 [depth / 2][16][2].
DGN_INLINE void rearrange(const int8_t* panel, int64_t depth, int8_t* out) {
  for (int64_t k = 0; k < depth; k += 4, panel += kGroupBytes, out += 2 * kStepBytes) {
    DGN_UNROLL
    for (int64_t at = 0; at < kGroupBytes; at += sizeof(Ints)) {
      const auto four_deep = read<Ints>(panel + at);
      write(out + at, widened<0>(four_deep));
      write(out + kStepBytes + at, widened<2>(four_deep));
    }
  }
}

template <int kRows, int kVectors>
struct Accumulators {
  Wrapping v[kRows][kVectors];

  DGN_INLINE Ints get(int row, int vector) const { return __builtin_bit_cast(Ints, v[row][vector]); }

#if defined(DGN_ISA_AVX2)
  DGN_INLINE void add(const Operand* const* a, int64_t k, const int8_t* weights, int64_t /*panel_bytes*/) {
    __m256i w[kVectors];
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) w[j] = read<__m256i>(weights + j * sizeof(Ints));
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const __m256i x = _mm256_set1_epi32(read<int32_t>(a[i] + k));
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        // With only one register to spare, GCC would spill accumulators if this used intrinsics.
        __m256i product;
        asm volatile("vpmaddwd %2, %3, %1; vpaddd %1, %0, %0" : "+x"(v[i][j]), "=&x"(product) : "x"(w[j]), "x"(x));
      }
    }
  }
#elif defined(DGN_ISA_NEON)
  DGN_INLINE void add(const Operand* const* a, int64_t k, const int8_t* weights, int64_t /*panel_bytes*/) {
    int16x8_t earlier[kVectors / 2];
    int16x8_t later[kVectors / 2];
    DGN_UNROLL
    for (int j = 0; j < kVectors / 2; ++j) {
      const auto low = read<int16x8_t>(weights + 32 * j);
      const auto high = read<int16x8_t>(weights + 32 * j + 16);
      earlier[j] = vuzp1q_s16(low, high);
      later[j] = vuzp2q_s16(low, high);
    }
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const auto x = read<int16x8_t>(a[i] + k);  // Only the first two lanes are used.
      DGN_UNROLL
      for (int j = 0; j < kVectors / 2; ++j) {
        Wrapping low = v[i][2 * j];
        Wrapping high = v[i][2 * j + 1];
        // See `multiply_add_in_place` for why this is assembly. The indexed operand must be in the first 16 registers.
        asm volatile(
            "smlal %0.4s, %2.4h, %4.h[0]\n\tsmlal2 %1.4s, %2.8h, %4.h[0]\n\t"
            "smlal %0.4s, %3.4h, %4.h[1]\n\tsmlal2 %1.4s, %3.8h, %4.h[1]"
            : "+&w"(low), "+&w"(high)
            : "w"(earlier[j]), "w"(later[j]), "x"(x));
        v[i][2 * j] = low;
        v[i][2 * j + 1] = high;
      }
    }
  }
#else
  // This is not inlined, to keep the library small.
  [[gnu::noinline]] void add(const Operand* const* a, int64_t k, const int8_t* weights, int64_t /*panel_bytes*/) {
    for (int j = 0; j < kVectors; ++j) {
      const auto pairs = read<Ints>(weights + j * sizeof(Ints));
      for (int i = 0; i < kRows; ++i)
        v[i][j] += __builtin_bit_cast(Wrapping, (pairs << 16 >> 16) * a[i][k] + (pairs >> 16) * a[i][k + 1]);
    }
  }
#endif
};

#endif

}  // namespace dragonet::cpu::DGN_ISA
