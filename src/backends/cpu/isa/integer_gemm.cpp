// Matmul of 8-bit quantized operands, and the quantization that produces those operands.
#include "backends/cpu/isa/integer_accumulators.h"
#include "ops/selection.h"

namespace dragonet::cpu {

namespace dotprod {
extern const IntegerLoops kIntegerLoops;
}

namespace DGN_ISA {
namespace {

constexpr int64_t kTileWidth = kTileVectors * kLanes;
constexpr bool kIsWide = sizeof(Operand) == 2;

DGN_INLINE int64_t segment_bytes(int64_t depth) { return (depth + kStepDepth - 1) / kStepDepth * kStepBytes; }

template <int kRows, int kVectors>
DGN_INLINE void clear(Accumulators<kRows, kVectors>& sums) {
  DGN_UNROLL
  for (auto& row : sums.v) {
    DGN_UNROLL
    for (auto& sum : row) sum = __typeof__(sum){};
  }
}

template <int kRows, int kVectors>
DGN_INLINE void add_run(Accumulators<kRows, kVectors>& sums, const Operand* const* a, int64_t depth,
                        const int8_t* weights, int64_t panel_bytes) {
  constexpr int64_t kSteps = kStepDepth == 2 ? 2 : 1;
  for (int64_t k = 0; k < depth; k += kSteps * kStepDepth, weights += kSteps * kStepBytes) {
    sums.add(a, k, weights, panel_bytes);
    if constexpr (kSteps == 2) sums.add(a, k + kStepDepth, weights + kStepBytes, panel_bytes);
  }
}

// The memory that each tile prefetches before it computes.
struct Ahead {
  uintptr_t address;
  int64_t lines;
};

// Computes the accumulators of one column of tiles, from row `first` up to `last`. A row of `out` has kTileVectors
// vectors.
template <int kRows, int kVectors>
void strip(const IntegerGemm& g, int64_t first, int64_t last, const int8_t* panel, Ahead& ahead, Ints* out) {
  const Runs<Operand> runs(g);
  const int64_t depth = g.depth;
  const int64_t segments = g.segments;
  const int64_t panel_bytes = g.panel_bytes;
  const int64_t* const chosen = kRearranges ? nullptr : g.chosen_segments;
  Ahead next = ahead;
  for (int64_t row = first; row < last; row += kRows, out += kRows * kTileVectors) {
    DGN_NO_UNROLL
    for (int64_t line = 0; line < next.lines; ++line, next.address += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(next.address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
    Accumulators<kRows, kVectors> sums;
    clear(sums);
    for (int64_t segment = 0; segment < segments; ++segment) {
      const Operand* a[kRows];
      runs.find(segment, row, a);
      add_run(sums, a, depth, panel + (chosen != nullptr ? chosen[segment] : segment) * segment_bytes(depth),
              panel_bytes);
    }
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) out[i * kTileVectors + j] = sums.get(i, j);
    }
  }
  ahead = next;
}

using Strip = void (*)(const IntegerGemm&, int64_t, int64_t, const int8_t*, Ahead&, Ints*);

template <int kVectors>
constexpr Strip kStrips[kTileRows] = {strip<1, kVectors>, strip<2, kVectors>, strip<3, kVectors>,
                                      strip<4, kVectors>, strip<5, kVectors>, strip<6, kVectors>};

template <int kVectors>
const Strip* strips_for(int64_t width) {
  // A tile must not read past the last panel, but it may compute the unused half of a panel.
  constexpr int kFewer = kVectors - (kLanes == kPanelWidth ? 1 : kTileVectors / 2);
  if constexpr (kFewer > 0) {
    if (width <= kFewer * kLanes) return strips_for<kFewer>(width);
  }
  return kStrips<kVectors>;
}

DGN_INLINE const int8_t* in_readable_form(const IntegerGemm& g, const int8_t* panel) {
#if !defined(DGN_ISA_VNNI) && !defined(DGN_ISA_DOTPROD) && !defined(DGN_ISA_I8MM)
  auto* const buffer = static_cast<int8_t*>(g.buffer);
  for (int64_t segment = 0; segment < g.segments; ++segment)
    rearrange(panel + panel_segment(g, segment) * g.depth * kPanelWidth, g.depth,
              buffer + segment * segment_bytes(g.depth));
  return buffer;
#else
  static_cast<void>(g);
  return panel;
#endif
}

void multiply(const IntegerGemm& g) {
  // Packing the panel pays only for more than one tile of rows.
#if defined(DGN_ISA_I8MM)
  return g.rows > kTileRows ? multiply_packed(g) : dotprod::kIntegerLoops.gemm(g);
#elif defined(DGN_ISA_DOTPROD)
  if (g.rows > kTileRows) return multiply_packed(g);
#endif
  const RowTiles tiles(g.rows);
  // Each tile prefetches its share of the next panel, but no more cache lines than can be in flight at once.
  const int64_t share = smaller(g.panel_bytes / tiles.count / 64, 24);
  // The accumulators wait here to be scaled, in 12 KB of the L1 cache.
  constexpr int64_t kHeldRows = 3072 / kTileWidth;
  Ints sums[kHeldRows * kTileVectors];
  for (int64_t column = 0; column < g.columns; column += kTileWidth) {
    const int8_t* const stored = static_cast<const int8_t*>(g.panels) + column / kPanelWidth * g.panel_bytes;
    const int8_t* const panel = in_readable_form(g, stored);
    const int64_t width = smaller(g.columns - column, kTileWidth);
    const Strip* by_rows = strips_for<kTileVectors>(width);
    Ahead ahead{reinterpret_cast<uintptr_t>(stored) + kTileWidth / kPanelWidth * g.panel_bytes, share};
    tiles.for_strips([&](int64_t rows, int64_t first, int64_t last) {
      for (int64_t end = 0; first < last; first = end) {
        end = smaller(first + kHeldRows / kTileRows * rows, last);
        by_rows[rows - 1](g, first, end, panel, ahead, sums);
        g.scale(g.results, {{sums, kTileWidth}, first, end - first, column, width});
      }
    });
  }
}

template <int kRows>
void pair_strip(const PairGemm& given, int64_t first, int64_t last, int64_t panel) {
  const PairGemm g = given;
  const Runs<Operand> runs(Gemm{.a = g.a, .a_stride = g.a_stride});
  const auto* weights = reinterpret_cast<const int8_t*>(g.panels + panel * g.depth * kPanelWidth);
  int32_t* out = g.out + first * g.out_stride + panel * kPanelWidth;
  for (int64_t row = first; row < last; row += kRows) {
    Accumulators<kRows, kTileVectors> sums;
    clear(sums);
    const Operand* a[kRows];
    runs.find(0, row, a);
    add_run(sums, a, g.depth, weights, 0);
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      DGN_UNROLL
      for (int j = 0; j < kTileVectors; ++j) write(out + j * kLanes, sums.get(i, j));
      out = opaque(out + g.out_stride);
    }
  }
}

[[maybe_unused]] void multiply_pairs(const PairGemm& g) {
  static constexpr void (*kByRows[kTileRows])(const PairGemm&, int64_t, int64_t, int64_t) = {
      pair_strip<1>, pair_strip<2>, pair_strip<3>, pair_strip<4>, pair_strip<5>, pair_strip<6>};
  const RowTiles tiles(g.rows);
  for (int64_t panel = 0; panel < g.panel_count; ++panel)
    tiles.for_strips([&](int64_t rows, int64_t first, int64_t last) { kByRows[rows - 1](g, first, last, panel); });
}

DGN_INLINE void store_operands(Operand* to, Ints v, int64_t count) {
  using Operands [[gnu::vector_size(kLanes * sizeof(Operand))]] = Operand;
#if defined(DGN_ISA_AVX2)
  const auto both = __builtin_bit_cast(__m256i, v);
  const auto operands =
      __builtin_bit_cast(Operands, _mm_packs_epi32(_mm256_castsi256_si128(both), _mm256_extracti128_si256(both, 1)));
#else
  using Halved [[gnu::vector_size(2 * kLanes)]] = int16_t;
  const Operands operands = __builtin_convertvector(__builtin_convertvector(v, Halved), Operands);
#endif
  if (count >= kLanes) return write(to, operands);
  for (int lane = 0; lane < count; ++lane) to[lane] = operands[lane];
}

[[gnu::flatten]] void quantize(const float* in, void* out, int64_t count, Grid grid, int shift) {
  const auto zero = static_cast<int32_t>(-grid.least);
  const int32_t offset = kIsWide ? -((zero >> shift) & 0xff) : kOperandOffset;
  const auto run = [&](auto stored) {
    for_each_vector(count, [&](int64_t i, int64_t lanes) {
      store_operands(static_cast<Operand*>(out) + i, stored(bits(quantize_shifted(load(in + i, lanes), grid))), lanes);
    });
  };
  if (grid.most - grid.least < 256)
    return run([added = zero + offset - bits(splat(kRounder))](Ints shifted) { return shifted + added; });
  // kRounder's own bits lie above the 16 bits of the quantized value, so the mask removes them.
  run([=](Ints shifted) { return (((shifted + zero) >> shift) & 0xff) + offset; });
}

[[maybe_unused]] void widen_quantized(const QuantizedByte* __restrict in, int16_t* __restrict out, int64_t count,
                                      int32_t zero) {
  const auto stored_zero = static_cast<int16_t>(zero + kQuantizedByteOffset);
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<int16_t>(in[i] - stored_zero);
}

}  // namespace

constinit const IntegerLoops kIntegerLoops = {
    .operand_bytes = sizeof(Operand),
    .operand_offset = kOperandOffset,
    .quantize = quantize,
    .widen_quantized = kIsWide ? widen_quantized : nullptr,
    .gemm = multiply,
    .depthwise = if_built({"integer_depthwise"}, integer_depthwise),
#if !defined(DGN_ISA_VNNI) && !defined(DGN_ISA_DOTPROD) && !defined(DGN_ISA_I8MM)
    .widen = [](const int8_t* panel, int64_t depth,
                int16_t* pairs) { rearrange(panel, depth, reinterpret_cast<int8_t*>(pairs)); },
    .pair_gemm = multiply_pairs,
#endif
};

}  // namespace DGN_ISA
}  // namespace dragonet::cpu
