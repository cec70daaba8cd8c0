// Between floats and integer codes.
#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

// Leaves the rounded number of steps, plus kRounder. A NaN takes the lower bound.
DGN_INLINE Vec shifted_steps(Vec x, const Grid& grid) {
  const Vec steps = x * grid.inverse_scale;
  return at_most(steps > grid.least ? steps : splat(grid.least), splat(grid.most)) + kRounder;
}

// The low byte of each lane.
DGN_INLINE void store_bytes(int8_t* to, Ints v, int64_t count) {
  using Bytes [[gnu::vector_size(kLanes)]] = int8_t;
#if defined(DGN_ISA_AVX2)
  const __m256i low = _mm256_shuffle_epi8(__builtin_bit_cast(__m256i, v), _mm256_set1_epi32(0x0c080400));
  const __m128i joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
  const auto bytes = __builtin_bit_cast(Bytes, _mm_cvtsi128_si64(joined));
#else
  using Shorts [[gnu::vector_size(2 * kLanes)]] = int16_t;
  const Bytes bytes = __builtin_convertvector(__builtin_convertvector(v, Shorts), Bytes);
#endif
  if (count >= kLanes) return static_cast<void>(__builtin_memcpy(to, &bytes, kLanes));
  for (int lane = 0; lane < count; ++lane) to[lane] = bytes[lane];
}

}  // namespace

Clamp extremes(const float* in, int64_t count) {
  Vec low{};
  Vec high{};
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    const Vec x = load(in + i, lanes);
    low = at_most(x, low);
    high = max(high, x);
  });
  Clamp range{0, 0};
  for (int lane = 0; lane < kLanes; ++lane) {
    if (low[lane] < range.low) range.low = low[lane];
    if (high[lane] > range.high || is_nan(high)[lane] != 0) range.high = high[lane];
  }
  return range;
}

void round_to_grid(const float* in, float* out, int64_t count, Grid grid, float scale) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    store(out + i, (shifted_steps(load(in + i, lanes), grid) - kRounder) * scale, lanes);
  });
}

void encode(const float* in, int8_t* out, int64_t count, Grid grid, int shift) {
  const auto zero = static_cast<int32_t>(-grid.least);
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    // kRounder's own bits lie above the code's 16.
    const Ints code = bits(shifted_steps(load(in + i, lanes), grid)) + zero;
    store_bytes(out + i, (code >> shift) ^ 0x80, lanes);
  });
}

void expand_nibbles(const int8_t* blocks, int64_t count, int8_t* panel) {
  // Two weights of one channel share each 16-bit lane, and neither's product carries into the other.
  using Pairs [[gnu::vector_size(sizeof(Vec))]] = uint16_t;
  using Bytes [[gnu::vector_size(sizeof(Vec))]] = uint8_t;
  constexpr int64_t kGroup = 4 * kPanelWidth;
  for (int64_t block = 0; block < count; ++block, blocks += kPanelWidth + 4 * kGroup, panel += 8 * kGroup) {
    for (int64_t column = 0; column < kPanelWidth; column += kLanes) {
      Ints factors;
      for (int lane = 0; lane < kLanes; ++lane) factors[lane] = static_cast<uint8_t>(blocks[column + lane]);
      const auto multipliers = __builtin_bit_cast(Pairs, factors | (factors << 16));
      const auto eights = __builtin_bit_cast(Bytes, multipliers * 0x0808);
      for (int64_t group = 0; group < 8; ++group) {
        Pairs nibbles;
        __builtin_memcpy(&nibbles, blocks + kPanelWidth + group / 2 * kGroup + 4 * column, sizeof nibbles);
        const Pairs own = (group % 2 == 0 ? nibbles : nibbles >> 4) & 0x0f0f;
        const Bytes weights = __builtin_bit_cast(Bytes, own * multipliers) - eights;
        __builtin_memcpy(panel + group * kGroup + 4 * column, &weights, sizeof weights);
      }
    }
  }
}

}  // namespace dragonet::cpu::DGN_ISA
