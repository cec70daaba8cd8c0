// Loops that find a tensor's range and quantize it, and that expand 4-bit weights.
#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {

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

void fake_quantize(const float* in, float* out, int64_t count, Grid grid, float scale) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    store(out + i, (quantize_shifted(load(in + i, lanes), grid) - kRounder) * scale, lanes);
  });
}

void quantize_blocks(const float* in, QuantizedBlock* out, int64_t blocks, int64_t out_stride) {
  constexpr int64_t kDepth = sizeof out->values;
  constexpr int kVectors = kDepth / kLanes;
  // The peaks are found in a separate loop, because each block would otherwise stall on its own. They wait in `scale`.
  for (int64_t block = 0; block < blocks; ++block) {
    // Magnitudes compare as their bit patterns do, with NaN as the largest.
    const auto larger = [](Vec a, Vec b) { return from_bits(bits(a) > bits(b) ? bits(a) : bits(b)); };
    Vec peaks{};
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) peaks = larger(peaks, abs(load(in + block * kDepth + j * kLanes)));
    out[block * out_stride].scale = across_lanes(peaks, larger)[0];
  }
  for (; blocks > 0; --blocks, in += kDepth, out += out_stride) {
    const float largest = out->scale;
    const Grid grid{largest > 0 ? 127 / largest : 0, -127, 127};
    Ints values[kVectors];
    Ints sums{};
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j)
      sums += values[j] = bits(quantize_shifted(load(in + j * kLanes), grid)) - bits(splat(kRounder));
#if defined(DGN_ISA_AVX2)
    const auto shorts = [&](int j) {
      return _mm256_packs_epi32(__builtin_bit_cast(__m256i, values[j]), __builtin_bit_cast(__m256i, values[j + 1]));
    };
    const auto fours = __builtin_bit_cast(Ints, _mm256_packs_epi16(shorts(0), shorts(2)));
    write(out->values, __builtin_shufflevector(fours, fours, 0, 4, 1, 5, 2, 6, 3, 7));
    const __m256i lowered = _mm256_min_epi8(__builtin_bit_cast(__m256i, fours), _mm256_setzero_si256());
    const __m256i eights = _mm256_sad_epu8(_mm256_abs_epi8(lowered), _mm256_setzero_si256());
    const __m128i pair = _mm256_castsi256_si128(eights) + _mm256_extracti128_si256(eights, 1);
    out->negative_total = static_cast<int32_t>(pair[0] + pair[1]);
    sums += __builtin_shufflevector(sums, sums, 4, 5, 6, 7, 0, 1, 2, 3);
#else
    for (int k = 0; k < kDepth; ++k) out->values[k] = static_cast<int8_t>(values[k / kLanes][k % kLanes]);
#endif
    const int32_t halves[2] = {-8 * (sums[0] + sums[1]), -8 * (sums[2] + sums[3])};
    out->scale = largest / 127;
    out->offsets[0] = static_cast<int16_t>(halves[0]);
    out->offsets[1] = static_cast<int16_t>(halves[1]);
    out->total_offsets[0] = halves[0] + halves[1];
    out->total_offsets[1] = 16 * (halves[0] + halves[1]);
  }
}

void expand_nibbles(const int8_t* blocks, int64_t count, int8_t* panel) {
  // Two weights of one channel share each 16-bit lane. Each times its multiplier fits in a byte, so nothing carries.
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
