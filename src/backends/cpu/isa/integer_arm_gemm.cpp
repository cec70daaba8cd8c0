// Integer matmul with Arm's dotprod or i8mm. The rows are first packed in pairs, eight of depth at a time, so that one
// load serves a whole tile, and a convolution's segments become one contiguous run.
#include "backends/cpu/isa/tiles.h"

#if defined(DGN_ISA_DOTPROD) || defined(DGN_ISA_I8MM)

namespace dragonet::cpu::DGN_ISA {
namespace {

constexpr int64_t kStep = 8;

// Packs rows as [depth / 8][kPairs][2 rows][8]. If the last pair lacks a row, it repeats its first.
template <int kPairs>
void pack_rows(const IntegerGemm& g, int64_t row, int8_t* out) {
  const int64_t last = smaller(2 * kPairs, g.rows - row) - 1;
  const int64_t depth = g.depth;
  for (int64_t segment = 0; segment < g.segments; ++segment) {
    const int8_t* a[2 * kPairs];
    DGN_UNROLL
    for (int i = 0; i < 2 * kPairs; ++i) {
      const int64_t own = row + (i == 2 * kPairs - 1 ? last : i);
      a[i] = g.gather != nullptr ? static_cast<const int8_t*>(g.gather[segment * g.rows + own]) + g.gather_offset
                                 : static_cast<const int8_t*>(g.a) + own * g.a_stride;
    }
    int64_t k = 0;
    for (; k + kStep < depth; k = opaque(k + 2 * kStep), out += 32 * kPairs) {
      DGN_UNROLL
      for (int i = 0; i < kPairs; ++i) {
        const auto upper = read<int64x2_t>(a[2 * i] + k);
        const auto lower = read<int64x2_t>(a[2 * i + 1] + k);
        write(out + 16 * i, vzip1q_s64(upper, lower));
        write(out + 16 * (kPairs + i), vzip2q_s64(upper, lower));
      }
    }
    if (k >= depth) continue;
    DGN_UNROLL
    for (int i = 0; i < 2 * kPairs; ++i) write(out + kStep * i, read<int64_t>(a[i] + k));
    out += 16 * kPairs;
  }
}

// Packs a panel's chosen segments as one run, and pads each with zeros to a whole step. i8mm takes [depth / 8][16][8].
void pack_panel(const IntegerGemm& g, const int8_t* panel, int8_t* out) {
  const auto put = [&](int32x4x4_t earlier, int32x4x4_t later) __attribute__((always_inline)) {
    DGN_UNROLL
    for (int j = 0; j < 4; ++j) {
#if defined(DGN_ISA_I8MM)
      write(out + 32 * j, vzip1q_s32(earlier.val[j], later.val[j]));
      write(out + 32 * j + 16, vzip2q_s32(earlier.val[j], later.val[j]));
#else
      write(out + 16 * j, earlier.val[j]);
      write(out + 16 * j + 64, later.val[j]);
#endif
    }
    out += kStep * kPanelWidth;
  };
  for (int64_t segment = 0; segment < g.segments; ++segment) {
    const auto* in = reinterpret_cast<const int32_t*>(panel + panel_segment(g, segment) * g.depth * kPanelWidth);
    for (int64_t left = g.depth / kStep; left > 0; --left, in += 32) put(vld1q_s32_x4(in), vld1q_s32_x4(in + 16));
    if (g.depth % kStep != 0) put(vld1q_s32_x4(in), int32x4x4_t{});
  }
}

// clang-format off
// v0 to v2 hold the pairs of rows, v4 to v27 their accumulators, and v28 to v31 the weights. See arm_tiles.h for why
// this is in assembly.
#define DGN_IF_PAIR(each, i, ...) ".if " #i " < %c[pairs]\n" each(#i, __VA_ARGS__) ".endif\n"
#define DGN_EACH_PAIR(each) \
  DGN_IF_PAIR(each, 0, "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11") \
  DGN_IF_PAIR(each, 1, "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19") \
  DGN_IF_PAIR(each, 2, "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27")
#define DGN_CLEAR_PAIR(i, a, b, c, d, e, f, g, h) \
  "ld1 {" a ".4s-" d ".4s}, [%[zeros]]\n ld1 {" e ".4s-" h ".4s}, [%[zeros]]\n"
#define DGN_FOUR(op, a, b, c, d, first, last) \
  op " " a ".4s, " first "v28.16b" last "\n" op " " b ".4s, " first "v29.16b" last "\n" \
  op " " c ".4s, " first "v30.16b" last "\n" op " " d ".4s, " first "v31.16b" last "\n"
#if defined(DGN_ISA_I8MM)
// Each accumulator register holds two rows by two columns.
#define DGN_FIRST_HALF(i, a, b, c, d, e, f, g, h) DGN_FOUR("smmla", a, b, c, d, "v" i ".16b, ", "")
#define DGN_SECOND_HALF(i, a, b, c, d, e, f, g, h) DGN_FOUR("smmla", e, f, g, h, "v" i ".16b, ", "")
#define DGN_STORE_PAIR(i, a, b, c, d, e, f, g, h) \
  ".irp zip, zip1, zip2\n" \
  "\\zip v28.2d, " a ".2d, " b ".2d\n \\zip v29.2d, " c ".2d, " d ".2d\n" \
  "\\zip v30.2d, " e ".2d, " f ".2d\n \\zip v31.2d, " g ".2d, " h ".2d\n" \
  "st1 {v28.4s-v31.4s}, [%[out]], #64\n.endr\n"
#else
#define DGN_FIRST_HALF(i, a, b, c, d, e, f, g, h) \
  DGN_FOUR("sdot", a, b, c, d, "", ", v" i ".4b[0]") DGN_FOUR("sdot", e, f, g, h, "", ", v" i ".4b[2]")
#define DGN_SECOND_HALF(i, a, b, c, d, e, f, g, h) \
  DGN_FOUR("sdot", a, b, c, d, "", ", v" i ".4b[1]") DGN_FOUR("sdot", e, f, g, h, "", ", v" i ".4b[3]")
#define DGN_STORE_PAIR(i, a, b, c, d, e, f, g, h) \
  "st1 {" a ".4s-" d ".4s}, [%[out]], #64\n st1 {" e ".4s-" h ".4s}, [%[out]], #64\n"
#endif
#define DGN_INTEGER_STEP \
  ".if %c[pairs] == 1\n ldr q0, [%[a]], #16\n.elseif %c[pairs] == 2\n ldp q0, q1, [%[a]], #32\n" \
  ".else\n ld1 {v0.16b-v2.16b}, [%[a]], #48\n.endif\n" \
  "ld1 {v28.16b-v31.16b}, [%[w]], #64\n" DGN_EACH_PAIR(DGN_FIRST_HALF) \
  "ld1 {v28.16b-v31.16b}, [%[w]], #64\n" DGN_EACH_PAIR(DGN_SECOND_HALF)

// Writes one tile's accumulators, and advances `a` and `out` to the next tile.
template <int kPairs>
DGN_INLINE void integer_tile(const int8_t*& a, const int8_t* w, int64_t steps, Ints*& out) {
  static constexpr Ints kZeros[4] = {};
  asm volatile(
      DGN_EACH_PAIR(DGN_CLEAR_PAIR)
      "tbnz %[steps], #0, 2f\n cbz %[steps], 3f\n"
      "1:\n" DGN_INTEGER_STEP
      "2:\n" DGN_INTEGER_STEP "subs %[steps], %[steps], #2\n b.gt 1b\n"
      "3:\n" DGN_EACH_PAIR(DGN_STORE_PAIR)
      : [a] "+&r"(a), [w] "+&r"(w), [steps] "+&r"(steps), [out] "+&r"(out)
      : [pairs] "i"(kPairs), [zeros] "r"(kZeros)
      : "v0", "v1", "v2", "v4", "v5", "v6", "v7", "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17",
        "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30", "v31", "cc",
        "memory");
}
// clang-format on

}  // namespace

void multiply_packed(const IntegerGemm& g) {
  const int64_t steps = g.segments * ((g.depth + kStep - 1) / kStep);
  auto* const weights = static_cast<int8_t*>(g.buffer);
  int8_t* const packed = weights + steps * kStep * kPanelWidth;
  Ints sums[kPackedRows * kPanelWidth / kLanes];
  for (int64_t first = 0; first < g.rows; first += kPackedRows) {
    const int64_t rows = smaller(kPackedRows, g.rows - first);
    const int64_t whole_tiles = (rows + 1) / kTileRows;
    const int64_t further_pairs = (rows + 1) % kTileRows / 2;
    for (int64_t row = 0; row < rows; row += kTileRows) {
      const int64_t pairs = (rows - row + 1) / 2;
      (pairs > 2 ? pack_rows<3> : (pairs > 1 ? pack_rows<2> : pack_rows<1>))(g, first + row,
                                                                             packed + row * steps * kStep);
    }
    // Each tile prefetches its share of the next panel, but no more cache lines than can be in flight at once.
    const int64_t share = smaller(g.panel_bytes / (whole_tiles + 1) / 64, 24);
    for (int64_t column = 0; column < g.columns; column += kPanelWidth) {
      const int8_t* const panel = static_cast<const int8_t*>(g.panels) + column / kPanelWidth * g.panel_bytes;
      pack_panel(g, panel, weights);
      uintptr_t ahead = reinterpret_cast<uintptr_t>(panel) + g.panel_bytes;
      const int8_t* a = packed;
      Ints* out = sums;
      for (int64_t tile = 0; tile < whole_tiles; ++tile) {
        DGN_NO_UNROLL
        for (const uintptr_t end = ahead + 64 * share; ahead != end; ahead += 64)
          __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);  // NOLINT(performance-no-int-to-ptr)
        integer_tile<3>(a, weights, steps, out);
      }
      if (further_pairs == 2) integer_tile<2>(a, weights, steps, out);
      if (further_pairs == 1) integer_tile<1>(a, weights, steps, out);
      g.scale(g.results, {{sums, kPanelWidth}, first, rows, column, smaller(g.columns - column, kPanelWidth)});
    }
  }
}

}  // namespace dragonet::cpu::DGN_ISA

#endif
