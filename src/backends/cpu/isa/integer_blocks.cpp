// The product of inputs in blocks. It reads the file's panels as they are, so one row costs no more than reading them.
#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

using WeightBytes [[gnu::vector_size(sizeof(Ints))]] = int8_t;
using UnsignedBytes [[gnu::vector_size(sizeof(Ints))]] = uint8_t;

constexpr int kVectors = kPanelWidth / kLanes;
[[maybe_unused]] constexpr int kBlockRows = kLanes == 16 ? 8 : 4;
constexpr int64_t kGroups = 8;  // Of four inputs, in a block.
constexpr int64_t kBytesOfGroup = 4 * kPanelWidth;

// One block's sums for a vector of columns: `start`, `add` for each group, then `finish`. 4-bit weights come as
// nibbles, which are 8 more.
template <int kBits>
struct BlockSums {
#if defined(DGN_ISA_VNNI)
  // vpdpbusd takes one operand unsigned, so 8-bit weights become 128 more.
  DGN_INLINE static Ints start(const CodeBlock& x) { return x.total_offsets[kBits / 8] + Ints{}; }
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
  // vpmaddubsw takes one operand unsigned, and adds pairs of products in 16 bits. A block of nibbles fits those.
  // A pair of bytes does too, with the weight's sign moved to the input: 2 * 128 * 127 is 32,512.
  DGN_INLINE static Ints start(const CodeBlock& x) { return (kBits == 4 ? read<int32_t>(x.offsets) : 0) + Ints{}; }
  DGN_INLINE static void add(Ints& sums, WeightBytes weights, const int8_t* four) {
    const auto w = __builtin_bit_cast(__m256i, weights);
    const __m256i x = _mm256_set1_epi32(read<int32_t>(four));
    // As in add_product.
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
  DGN_INLINE static Ints start(const CodeBlock& x) { return (kBits == 4 ? x.total_offsets[0] : 0) + Ints{}; }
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
DGN_INLINE void add_block(Vec (&totals)[kRows][kVectors], const CodeBlock* x, const int8_t* weights) {
  using Sums = BlockSums<kBits>;
  Ints sums[kRows][kVectors];
  DGN_UNROLL
  for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = Sums::start(x[i / kVectors]);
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
      for (int j = 0; j < kVectors; ++j) Sums::add(sums[i][j], w[j], x[i].codes + 4 * group);
    }
  }
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    const auto factors = Sums::multipliers(weights + j * kLanes);
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Vec whole = kBits == 4 ? Sums::finish(sums[i][j], factors) : __builtin_convertvector(sums[i][j], Vec);
      totals[i][j] = mul_add(whole, splat(x[i].scale), totals[i][j]);
    }
  }
}

template <int kBits>
constexpr int64_t kBytesOfBlock = kBits == 4 ? kPanelWidth + kGroups / 2 * kBytesOfGroup : kGroups * kBytesOfGroup;

template <int kBits>
DGN_INLINE void fetch_ahead(const int8_t* block) {
  // About as much as memory delivers while one request is on its way.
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
  const auto* x = static_cast<const CodeBlock*>(gemm.a) + row;
  const int8_t* weights = static_cast<const int8_t*>(gemm.panels) + column / kPanelWidth * gemm.panel_bytes;
  // With several tiles, each fetches a share of the next panel.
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

// The instruction multiplies two rows by two columns, eight deep. A block's weights are put in that form once for all
// the rows: [8 of depth][pair of columns].
using PairedWeights = int8x16_t[kGroups / 2][kPanelWidth / 2];

template <int kBits>
DGN_INLINE void pair_up(const int8_t* block, PairedWeights& paired) {
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    const int8x16_t factors =
        __builtin_bit_cast(int8x16_t, BlockSums<kBits>::multipliers(block + j * kLanes) * 0x01010101);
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

DGN_INLINE void add_pair(Vec (&totals)[kPanelWidth / 2], const CodeBlock* x, const PairedWeights& paired) {
  int8x16_t codes[kGroups / 2];
  DGN_UNROLL
  for (int step = 0; step < kGroups / 2; ++step)
    codes[step] = vcombine_s8(vld1_s8(x[0].codes + 8 * step), vld1_s8(x[1].codes + 8 * step));
  const Vec scales = {x[0].scale, x[0].scale, x[1].scale, x[1].scale};
  DGN_UNROLL
  for (int j = 0; j < kPanelWidth / 2; ++j) {
    int32x4_t sums = {};
    DGN_UNROLL
    for (int step = 0; step < kGroups / 2; ++step) sums = vmmlaq_s32(sums, codes[step], paired[step][j]);
    totals[j] = mul_add(vcvtq_f32_s32(sums), scales, totals[j]);
  }
}

// Returns how many rows it has done.
template <int kBits>
int64_t multiply_pairs(const BlockGemm& gemm, int64_t column) {
  const int64_t pairs = smaller(gemm.rows, kMostBlockRows) / 2;
  if (pairs < 2) return 0;
  const auto* x = static_cast<const CodeBlock*>(gemm.a);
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

// A block of codes as their magnitudes, and as bytes of ones where they are negative.
struct SplitCodes {
  WeightBytes magnitudes, signs;
};

// With several rows, the instructions for each product count, and not the memory. So the input's sign moves to the
// weight, by an exclusive or that reads the weight in place. That gives -w - 1, which the sums' start makes up for.
template <int kPanels>
DGN_INLINE void add_to_row(Vec (&totals)[kPanels][kVectors], const CodeBlock& x, const SplitCodes& split,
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
      // As in add_product.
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

// All the rows by kWidePanels panels. A block of those stays in the first cache while the rows pass.
void multiply_wide(const BlockGemm& gemm, int64_t column) {
  const auto* x = static_cast<const CodeBlock*>(gemm.a);
  const int8_t* weights = static_cast<const int8_t*>(gemm.panels) + column / kPanelWidth * gemm.panel_bytes;
  Vec totals[kMostBlockRows][kWidePanels][kVectors];
  __builtin_memset(totals, 0, gemm.rows * sizeof totals[0]);
  for (int64_t k = 0; k < gemm.depth; k += 4 * kGroups, weights += kBytesOfBlock<8>, x += gemm.a_stride) {
    // The next block, or after the last that of the next panels.
    const int64_t ahead = kBytesOfBlock<8> + (k + 4 * kGroups < gemm.depth ? 0 : (kWidePanels - 1) * gemm.panel_bytes);
    SplitCodes split[kMostBlockRows];
    for (int64_t row = 0; row < gemm.rows; ++row) {
      const auto codes = read<WeightBytes>(x[row].codes);
      split[row] = {codes < 0 ? -codes : codes, codes < 0};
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
  // A copy that the stores cannot be thought to change, and in which every column is known to exist.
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
