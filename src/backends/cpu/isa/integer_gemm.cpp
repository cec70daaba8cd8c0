// Products of 8-bit codes, with exact 32-bit sums. Each instruction set has its own form of the rows and its own step.
#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

constexpr int64_t kGroupBytes = 4 * kPanelWidth;

template <class T>
DGN_INLINE T read(const void* from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

// `step` adds four of depth to each sum. Vector j's weights are at `weights + j * vector_step`.
#if defined(DGN_ISA_VNNI)

// The instruction takes one operand unsigned.
using Code = uint8_t;
constexpr int32_t kCodeOffset = 128;
constexpr int kTileVectors = 4;

template <int kRows, int kVectors>
DGN_INLINE void step(Ints (&sums)[kRows][kVectors], const Code* a, int64_t stride, const int8_t* weights,
                     int64_t vector_step) {
  Ints w[kVectors];
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j) w[j] = read<Ints>(weights + j * vector_step);
  DGN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const Ints x = read<int32_t>(a + i * stride) + Ints{};
    DGN_UNROLL
    // GCC copies the sum to another register around the intrinsic.
    for (int j = 0; j < kVectors; ++j) asm("vpdpbusd %2, %1, %0" : "+v"(sums[i][j]) : "v"(x), "v"(w[j]));
  }
}

#elif defined(DGN_ISA_AVX2)

// AVX2's product of bytes saturates, and that of 16-bit pairs does not. Shifts part a group's even weights from its odd
// ones, so a row holds each four codes in the order 0, 2, 1, 3.
using Code = int16_t;
constexpr int32_t kCodeOffset = 0;
constexpr int kTileVectors = 2;

template <int kRows, int kVectors>
DGN_INLINE void step(Ints (&sums)[kRows][kVectors], const Code* a, int64_t stride, const int8_t* weights,
                     int64_t vector_step) {
  DGN_UNROLL
  for (int64_t odd = 0; odd < 2; ++odd) {
    __m256i w[kVectors];
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      const auto bytes = read<__m256i>(weights + j * vector_step);
      w[j] = _mm256_srai_epi16(odd != 0 ? bytes : _mm256_slli_epi16(bytes, 8), 8);
    }
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const __m256i x = _mm256_set1_epi32(read<int32_t>(a + i * stride + 2 * odd));
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        sums[i][j] += __builtin_bit_cast(Ints, _mm256_madd_epi16(x, w[j]));
        asm volatile("" : "+x"(sums[i][j]) : : "memory");  // As in_place; and the weights are loaded anew, not kept.
      }
    }
  }
}

#elif defined(DGN_ISA_DOTPROD)

using Code = int8_t;
constexpr int32_t kCodeOffset = 0;
constexpr int kTileVectors = 4;

template <int kRows, int kVectors>
DGN_INLINE void step(Ints (&sums)[kRows][kVectors], const Code* a, int64_t stride, const int8_t* weights,
                     int64_t vector_step) {
  int8x16_t w[kVectors];
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j) w[j] = vld1q_s8(weights + j * vector_step);
  DGN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const int8x16_t x = vreinterpretq_s8_s32(vdupq_n_s32(read<int32_t>(a + i * stride)));
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) sums[i][j] = vdotq_s32(sums[i][j], w[j], x);
  }
}

#elif defined(DGN_ISA_NEON)

using Code = int16_t;
constexpr int32_t kCodeOffset = 0;
constexpr int kTileVectors = 2;

template <int kRows, int kVectors>
DGN_INLINE void step(Ints (&sums)[kRows][kVectors], const Code* a, int64_t stride, const int8_t* weights,
                     int64_t /*vector_step*/) {
  const int8x8x4_t by_depth = vld4_s8(weights);
  const int16x8_t w[4] = {vmovl_s8(by_depth.val[0]), vmovl_s8(by_depth.val[1]), vmovl_s8(by_depth.val[2]),
                          vmovl_s8(by_depth.val[3])};
  DGN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    const int16x4_t x = vld1_s16(a + i * stride);
    Ints& low = sums[i][0];
    low = vmlal_lane_s16(vmlal_lane_s16(low, vget_low_s16(w[0]), x, 0), vget_low_s16(w[1]), x, 1);
    low = vmlal_lane_s16(vmlal_lane_s16(low, vget_low_s16(w[2]), x, 2), vget_low_s16(w[3]), x, 3);
    if constexpr (kVectors > 1) {
      Ints& high = sums[i][1];
      high = vmlal_high_lane_s16(vmlal_high_lane_s16(high, w[0], x, 0), w[1], x, 1);
      high = vmlal_high_lane_s16(vmlal_high_lane_s16(high, w[2], x, 2), w[3], x, 3);
    }
  }
}

#else

using Code = int8_t;
constexpr int32_t kCodeOffset = 0;
constexpr int kTileVectors = 1;

template <int kRows, int kVectors>
DGN_INLINE void step(Ints (&sums)[kRows][kVectors], const Code* a, int64_t stride, const int8_t* weights,
                     int64_t /*vector_step*/) {
  for (int k = 0; k < 4; ++k) {
    const Ints w = {weights[k], weights[4 + k], weights[8 + k], weights[12 + k]};
    for (int i = 0; i < kRows; ++i) sums[i][0] += w * a[i * stride + k];
  }
}

#endif

constexpr int64_t kTileWidth = kTileVectors * kLanes;

template <int kRows, int kVectors>
void tile(const IntegerGemm& g, int64_t row, int64_t column) {
  using Wrapping [[gnu::vector_size(sizeof(Ints))]] = uint32_t;
  const int64_t depth = g.depth;
  const int64_t vector_step = kLanes == kPanelWidth ? depth * kPanelWidth : 4 * kLanes;
  const Code* a = static_cast<const Code*>(g.a) + row * depth;
  const int8_t* weights = g.panels + column / kPanelWidth * kPanelWidth * depth + column % kPanelWidth * 4;
  Ints sums[kRows][kVectors];
  DGN_UNROLL
  for (int i = 0; i < kRows; ++i) {
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) sums[i][j] = Ints{};
  }
  for (const Code* const end = a + depth; a < end; a += 4, weights += kGroupBytes)
    step(sums, a, depth, weights, vector_step);

  const IntegerGemm r = g;  // A copy, which the stores cannot be thought to change.
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    const int64_t first = column + j * kLanes;
    const int64_t lanes = r.columns - first;
    const Vec scale = load(r.scales + first);
    const Vec bias = r.bias != nullptr ? load(r.bias + first) : Vec{};
    const auto total = __builtin_bit_cast(Wrapping, __builtin_convertvector(load(r.totals + first), Ints));
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Wrapping sum =
          __builtin_bit_cast(Wrapping, sums[i][j]) - total * static_cast<uint32_t>(r.row_zeros[row + i] + kCodeOffset);
      const int64_t at = (row + i) * r.out_stride + first;
      const Vec start = r.residual != nullptr ? bias + load(r.residual + at, lanes) : bias;
      const Vec real =
          mul_add(__builtin_convertvector(__builtin_bit_cast(Ints, sum), Vec), scale * r.row_scales[row + i], start);
      store(r.out + at, clamped(real, r.clamp), lanes);
    }
  }
}

template <int kVectors>
void column_of_tiles(const IntegerGemm& g, int64_t column) {
  if constexpr (kVectors > 1) {
    if (g.columns - column <= (kVectors - 1) * kLanes) return column_of_tiles<kVectors - 1>(g, column);
  }
  using Tile = void (*)(const IntegerGemm&, int64_t, int64_t);
  static constexpr Tile kTiles[kTileRows] = {tile<1, kVectors>, tile<2, kVectors>, tile<3, kVectors>,
                                             tile<4, kVectors>, tile<5, kVectors>, tile<6, kVectors>};
  for (int64_t row = 0; row < g.rows; row += kTileRows) kTiles[smaller(kTileRows, g.rows - row) - 1](g, row, column);
}

}  // namespace

const void* arrange_codes(int8_t* codes, int64_t count, [[maybe_unused]] int16_t* room) {
#if defined(DGN_ISA_AVX2)
  const __m128i order = _mm_setr_epi8(0, 2, 1, 3, 4, 6, 5, 7, 0, 0, 0, 0, 0, 0, 0, 0);
  for (int64_t i = 0; i < count; i += 8) {
    const __m128i wide = _mm_cvtepi8_epi16(_mm_shuffle_epi8(_mm_cvtsi64_si128(read<int64_t>(codes + i)), order));
    __builtin_memcpy(room + i, &wide, sizeof wide);
  }
  return room;
#else
  if constexpr (sizeof(Code) == 2) {
    for (int64_t i = 0; i < count; ++i) room[i] = codes[i];  // NOLINT(bugprone-signed-char-misuse)
    return room;
  }
  for (int64_t i = 0; i < count && kCodeOffset != 0; ++i) codes[i] = static_cast<int8_t>(codes[i] ^ kCodeOffset);
  return codes;
#endif
}

void integer_gemm(const IntegerGemm& g) {
  for (int64_t column = 0; column < g.columns; column += kTileWidth) column_of_tiles<kTileVectors>(g, column);
}

}  // namespace dragonet::cpu::DGN_ISA
