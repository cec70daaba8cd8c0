// Matmul of block-quantized inputs. It reads the file's panels without repacking them, so a single row is limited only
// by memory bandwidth.
#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

using WeightBytes [[gnu::vector_size(sizeof(Ints))]] = int8_t;
using UnsignedBytes [[gnu::vector_size(sizeof(Ints))]] = uint8_t;

constexpr int kVectors = kPanelWidth / kLanes;
[[maybe_unused]] constexpr int kBlockRows = kLanes == 16 ? 8 : 4;
constexpr int64_t kGroups = 8;  // A block has this many groups of four inputs.
constexpr int64_t kBytesOfGroup = 4 * kPanelWidth;

// Accumulates one block for a vector of columns: call `start`, then `add` for each group, and then `finish`. 4-bit
// weights arrive as unsigned nibbles, which are 8 too large, and `start` corrects for that.
template <int kBits>
struct BlockAccumulators {
#if defined(DGN_ISA_VNNI)
  // vpdpbusd takes one operand unsigned, so 128 is added to 8-bit weights, and `start` corrects for that too.
  DGN_INLINE static Ints start(const QuantizedBlock& x) { return x.total_offsets[kBits / 8] + Ints{}; }
  DGN_INLINE static void add(Ints& sums, WeightBytes weights, const int8_t* four) {
    asm("vpdpbusd %2%{1to16%}, %1, %0"
        : "+v"(sums)
        : "v"(kBits == 4 ? weights : weights ^ INT8_MIN), "m"(*reinterpret_cast<const int8_t (*)[4]>(four)));
  }
  DGN_INLINE static Vec multipliers(const int8_t* at) {
    return _mm512_maskz_cvtepi32_ps(0xffff, _mm512_maskz_cvtepu8_epi32(0xffff, read<__m128i>(at)));
  }
  DGN_INLINE static Vec finish(Ints sums, Vec factors) { return __builtin_convertvector(sums, Vec) * factors; }
#elif defined(DGN_ISA_AVX2)
  // vpmaddubsw takes one operand unsigned, and adds pairs of products in 16 bits. With nibbles, a whole block's sum
  // fits in 16 bits. With bytes, one pair fits if the weight's sign is moved to the input: 2 * 128 * 127 is 32,512.
  DGN_INLINE static Ints start(const QuantizedBlock& x) { return (kBits == 4 ? read<int32_t>(x.offsets) : 0) + Ints{}; }
  DGN_INLINE static void add(Ints& sums, WeightBytes weights, const int8_t* four) {
    const auto w = __builtin_bit_cast(__m256i, weights);
    const __m256i x = _mm256_set1_epi32(read<int32_t>(four));
    // See `multiply_add_in_place` for why this is assembly.
    if constexpr (kBits == 4) {
      asm volatile("vpaddw %1, %0, %0" : "+x"(sums) : "x"(_mm256_maddubs_epi16(w, x)));
    } else {
      const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(w), _mm256_sign_epi8(x, w));
      asm volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
    }
  }
  DGN_INLINE static Ints multipliers(const int8_t* at) {
    const auto each = __builtin_bit_cast(Ints, _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(read<int64_t>(at))));
    return each | each << 16;
  }
  DGN_INLINE static Vec finish(Ints sums, Ints factors) {
    return _mm256_cvtepi32_ps(
        _mm256_madd_epi16(__builtin_bit_cast(__m256i, sums), __builtin_bit_cast(__m256i, factors)));
  }
#else
  DGN_INLINE static Ints start(const QuantizedBlock& x) { return (kBits == 4 ? x.total_offsets[0] : 0) + Ints{}; }
  DGN_INLINE static void add(Ints& sums, WeightBytes w, const int8_t* four) {
    const auto x = __builtin_bit_cast(WeightBytes, read<int32_t>(four) + Ints{});
#if defined(DGN_ISA_DOTPROD) || defined(DGN_ISA_I8MM)
    sums = vdotq_s32(sums, w, x);
#elif defined(DGN_ISA_NEON)
    sums = vpadalq_s16(sums, vpaddq_s16(vmull_s8(vget_low_s8(w), vget_low_s8(x)), vmull_high_s8(w, x)));
#else
    for (int i = 0; i < 4 * kLanes; ++i) sums[i / 4] += w[i] * x[i];
#endif
  }
  DGN_INLINE static Ints multipliers(const int8_t* at) { return Ints{at[0], at[1], at[2], at[3]}; }
  DGN_INLINE static Vec finish(Ints sums, Ints factors) { return __builtin_convertvector(sums * factors, Vec); }
#endif
};

template <int kBits, int kRows>
DGN_INLINE void add_block(Vec (&totals)[kRows][kVectors], const QuantizedBlock* x, const int8_t* weights) {
  using Accumulators = BlockAccumulators<kBits>;
  Ints sums[kRows][kVectors];
  DGN_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = Accumulators::start(x[i / kVectors]);
#if !defined(DGN_ISA_PORTABLE)
  DGN_UNROLL
#endif
  for (int64_t group = 0; group < kGroups; ++group) {
    WeightBytes w[kVectors];
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) {
      const auto stored = read<UnsignedBytes>(
          weights + (kBits == 4 ? kPanelWidth + group / 2 * kBytesOfGroup : group * kBytesOfGroup) + j * sizeof(Ints));
      w[j] = __builtin_bit_cast(WeightBytes, kBits == 8 ? stored : (group % 2 == 0 ? stored & 15 : stored >> 4));
    }
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) Accumulators::add(sums[i][j], w[j], x[i].values + 4 * group);
    }
  }
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    const auto factors = Accumulators::multipliers(weights + j * kLanes);
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Vec whole =
          kBits == 4 ? Accumulators::finish(sums[i][j], factors) : __builtin_convertvector(sums[i][j], Vec);
      totals[i][j] = mul_add(whole, splat(x[i].scale), totals[i][j]);
    }
  }
}

template <int kBits>
constexpr int64_t kBytesOfBlock = kBits == 4 ? kPanelWidth + kGroups / 2 * kBytesOfGroup : kGroups * kBytesOfGroup;

template <int kBits>
DGN_INLINE void fetch_ahead(const int8_t* block) {
  // This is about as many bytes as memory delivers during the latency of one request.
  constexpr int64_t kAhead = 2048;
  DGN_UNROLL
  for (int64_t at = 0; at < kBytesOfBlock<kBits>; at += 64) __builtin_prefetch(block + kAhead + at);
}

DGN_INLINE void put_row(const BlockGemm& gemm, int64_t row, int64_t column, const Vec (&totals)[kVectors]) {
  if (gemm.out_rows != nullptr) row = gemm.out_rows[row];
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    const int64_t at = column + j * kLanes;
    if (at >= gemm.columns) return;
    Vec result = mul_add(totals[j], load(gemm.scales + at), load(gemm.bias + at));
    if (gemm.residual != nullptr) result += load(gemm.residual + row * gemm.out_stride + at, gemm.columns - at);
    store(gemm.out + row * gemm.out_stride + at, clamped(result, gemm.clamp), gemm.columns - at);
  }
}

template <int kBits, int kRows>
[[gnu::noinline]] void multiply_tile(const BlockGemm& gemm, int64_t row, int64_t column) {
  const int64_t blocks = gemm.depth / (4 * kGroups);
  const auto* x = static_cast<const QuantizedBlock*>(gemm.a) + row;
  const int8_t* weights = static_cast<const int8_t*>(gemm.panels) + column / kPanelWidth * gemm.panel_bytes;
  // If there are several tiles, each prefetches a share of the next panel.
  const int64_t share = gemm.rows <= kRows ? 0 : kBytesOfBlock<kBits> * kRows / gemm.rows;
  const int8_t* upcoming = weights + gemm.panel_bytes + gemm.panel_bytes * row / gemm.rows;
  Vec totals[kRows][kVectors] = {};
  for (int64_t block = 0; block < blocks; ++block, weights += kBytesOfBlock<kBits>, x += gemm.a_stride) {
    if (kRows == 1 || share == 0) fetch_ahead<kBits>(weights);
    for (int64_t at = 0; kRows > 1 && at < share; at += 64) __builtin_prefetch(upcoming + block * share + at);
    add_block<kBits>(totals, x, weights);
  }
  DGN_UNROLL
  for (int i = 0; i < kRows; ++i) put_row(gemm, row + i, column, totals[i]);
}

#if defined(DGN_ISA_I8MM)

// smmla multiplies two rows by two columns, over eight of depth. A block's weights are converted to that layout once
// for all the rows: [depth / 8][pair of columns].
using PairedWeights = int8x16_t[kGroups / 2][kPanelWidth / 2];

template <int kBits>
DGN_INLINE void pair_up(const int8_t* block, PairedWeights& paired) {
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    const int8x16_t factors =
        __builtin_bit_cast(int8x16_t, BlockAccumulators<kBits>::multipliers(block + j * kLanes) * 0x01010101);
    DGN_UNROLL
    for (int64_t step = 0; step < kGroups / 2; ++step) {
      const auto group = [&](int64_t which) {
        if (kBits == 8) return read<int32x4_t>(block + (2 * step + which) * kBytesOfGroup + 16 * j);
        const auto stored = read<UnsignedBytes>(block + kPanelWidth + step * kBytesOfGroup + 16 * j);
        const auto steps = __builtin_bit_cast(int8x16_t, (which == 0 ? stored & 15 : stored >> 4) - 8);
        return vreinterpretq_s32_s8(vmulq_s8(steps, factors));
      };
      paired[step][2 * j] = vreinterpretq_s8_s32(vzip1q_s32(group(0), group(1)));
      paired[step][2 * j + 1] = vreinterpretq_s8_s32(vzip2q_s32(group(0), group(1)));
    }
  }
}

DGN_INLINE void add_pair(Vec (&totals)[kPanelWidth / 2], const QuantizedBlock* x, const PairedWeights& paired) {
  int8x16_t values[kGroups / 2];
  DGN_UNROLL
  for (int step = 0; step < kGroups / 2; ++step)
    values[step] = vcombine_s8(vld1_s8(x[0].values + 8 * step), vld1_s8(x[1].values + 8 * step));
  const Vec scales = {x[0].scale, x[0].scale, x[1].scale, x[1].scale};
  DGN_UNROLL
  for (int j = 0; j < kPanelWidth / 2; ++j) {
    int32x4_t sums = {};
    DGN_UNROLL
    for (int step = 0; step < kGroups / 2; ++step) sums = vmmlaq_s32(sums, values[step], paired[step][j]);
    totals[j] = mul_add(vcvtq_f32_s32(sums), scales, totals[j]);
  }
}

// Returns the number of rows that it computed.
template <int kBits>
int64_t multiply_pairs(const BlockGemm& gemm, int64_t column) {
  const int64_t pairs = smaller(gemm.rows, kMostBlockRows) / 2;
  if (pairs < 2) return 0;
  const auto* x = static_cast<const QuantizedBlock*>(gemm.a);
  const int8_t* weights = static_cast<const int8_t*>(gemm.panels) + column / kPanelWidth * gemm.panel_bytes;
  Vec totals[kMostBlockRows / 2][kPanelWidth / 2] = {};
  for (int64_t k = 0; k < gemm.depth; k += 4 * kGroups, weights += kBytesOfBlock<kBits>, x += gemm.a_stride) {
    fetch_ahead<kBits>(weights);
    PairedWeights paired;
    pair_up<kBits>(weights, paired);
    for (int64_t pair = 0; pair < pairs; ++pair) add_pair(totals[pair], x + 2 * pair, paired);
  }
  for (int64_t pair = 0; pair < pairs; ++pair) {
    Vec rows[2][kVectors];
    for (int j = 0; j < kVectors; ++j) {
      rows[0][j] = __builtin_shufflevector(totals[pair][2 * j], totals[pair][2 * j + 1], 0, 1, 4, 5);
      rows[1][j] = __builtin_shufflevector(totals[pair][2 * j], totals[pair][2 * j + 1], 2, 3, 6, 7);
    }
    for (int i = 0; i < 2; ++i) put_row(gemm, 2 * pair + i, column, rows[i]);
  }
  return 2 * pairs;
}

#elif defined(DGN_ISA_AVX2)

// A block of inputs as magnitudes, and as masks that are all ones where an input is negative.
struct SplitInputs {
  WeightBytes magnitudes, signs;
};

// With several rows, the number of instructions is the limit, not memory. So the input's sign is moved to the weight by
// an XOR that reads the weight straight from memory. The XOR gives -w - 1 instead of -w, and starting the accumulators
// at `negative_total` corrects for that.
template <int kPanels>
DGN_INLINE void add_to_row(Vec (&totals)[kPanels][kVectors], const QuantizedBlock& x, const SplitInputs& split,
                           const int8_t* const* panels) {
  Ints sums[kPanels * kVectors];
  DGN_UNROLL
  for (Ints& sum : sums) sum = x.negative_total + Ints{};
  DGN_UNROLL
  for (int64_t group = 0; group < kGroups; ++group) {
    const auto four_of = [&](const WeightBytes& bytes) {
      return _mm256_set1_epi32(read<int32_t>(reinterpret_cast<const int8_t*>(&bytes) + 4 * group));
    };
    const __m256i magnitudes = four_of(split.magnitudes);
    const __m256i signs = four_of(split.signs);
    DGN_UNROLL
    for (int j = 0; j < kPanels * kVectors; ++j) {
      const auto w = read<__m256i>(panels[j / kVectors] + group * kBytesOfGroup + j % kVectors * sizeof(Ints));
      const __m256i pairs = _mm256_maddubs_epi16(magnitudes, _mm256_xor_si256(signs, w));
      // See `multiply_add_in_place` for why this is assembly.
      asm volatile("vpaddd %1, %0, %0" : "+x"(sums[j]) : "x"(_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))));
    }
  }
  const Vec scale = splat(x.scale);
  DGN_UNROLL
  for (int j = 0; j < kPanels * kVectors; ++j) {
    Vec& total = totals[j / kVectors][j % kVectors];
    total = mul_add(__builtin_convertvector(sums[j], Vec), scale, total);
  }
}

constexpr int kWidePanels = 4;

// Multiplies all the rows by kWidePanels panels. One block of those panels stays in L1 while the rows pass.
void multiply_wide(const BlockGemm& gemm, int64_t column) {
  const auto* x = static_cast<const QuantizedBlock*>(gemm.a);
  const int8_t* weights = static_cast<const int8_t*>(gemm.panels) + column / kPanelWidth * gemm.panel_bytes;
  Vec totals[kMostBlockRows][kWidePanels][kVectors];
  __builtin_memset(totals, 0, gemm.rows * sizeof totals[0]);
  for (int64_t k = 0; k < gemm.depth; k += 4 * kGroups, weights += kBytesOfBlock<8>, x += gemm.a_stride) {
    // Prefetches the next block, or after the last block, the first block of the next panels.
    const int64_t ahead = kBytesOfBlock<8> + (k + 4 * kGroups < gemm.depth ? 0 : (kWidePanels - 1) * gemm.panel_bytes);
    SplitInputs split[kMostBlockRows];
    for (int64_t row = 0; row < gemm.rows; ++row) {
      const auto values = read<WeightBytes>(x[row].values);
      split[row] = {values < 0 ? -values : values, values < 0};
    }
    for (int64_t row = 0; row < gemm.rows; ++row) {
      const int8_t* panels[kWidePanels];
      DGN_UNROLL
      for (int i = 0; i < kWidePanels; ++i) panels[i] = opaque(weights + i * gemm.panel_bytes);
      if (row < kWidePanels) {
        DGN_UNROLL
        for (int64_t at = 0; at < kBytesOfBlock<8>; at += 64)
          __builtin_prefetch(weights + row * gemm.panel_bytes + ahead + at);
      }
      add_to_row(totals[row], x[row], split[row], panels);
    }
  }
  // With this local copy, the compiler knows that no store changes it, and that every column exists.
  BlockGemm tile = gemm;
  tile.columns = kWidePanels * kPanelWidth;
  tile.scales += column;
  tile.bias += column;
  tile.out += column;
  if (tile.residual != nullptr) tile.residual += column;
  for (int64_t row = 0; row < tile.rows; ++row) {
    DGN_UNROLL
    for (int i = 0; i < kWidePanels; ++i) put_row(tile, row, i * kPanelWidth, totals[row][i]);
  }
}

#endif

template <int kBits>
void multiply_blocks(const BlockGemm& gemm) {
  int64_t column = 0;
#if defined(DGN_ISA_AVX2)
  constexpr int64_t kWide = kWidePanels * kPanelWidth;
  const bool goes_wide = kBits == 8 && gemm.rows >= kBlockRows && gemm.rows <= kMostBlockRows;
  for (; goes_wide && column + kWide <= gemm.columns; column += kWide) multiply_wide(gemm, column);
#endif
  for (; column < gemm.columns; column += kPanelWidth) {
#if defined(DGN_ISA_I8MM)
    int64_t row = multiply_pairs<kBits>(gemm, column);
#else
    int64_t row = 0;
    for (; row + kBlockRows <= gemm.rows; row += kBlockRows) multiply_tile<kBits, kBlockRows>(gemm, row, column);
#endif
    for (; row < gemm.rows; ++row) multiply_tile<kBits, 1>(gemm, row, column);
  }
}

}  // namespace

void block_gemm(const BlockGemm& gemm) { gemm.bits == 4 ? multiply_blocks<4>(gemm) : multiply_blocks<8>(gemm); }

}  // namespace dragonet::cpu::DGN_ISA
