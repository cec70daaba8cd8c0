// Arm's fp32 and fp16 matmul tiles, in assembly. With 20 accumulators alive across nested loops, Clang moves them
// between registers and spills them, which takes a third more instructions.
//
// v0 to v4 hold one vector of each input row, whose lanes run along K. v8 to v27 hold the accumulators, and v28 to v31
// the weights.
#pragma once

#include "backends/cpu/isa/vector.h"

namespace dragonet::cpu::DGN_ISA {

inline constexpr int kArmTileRows = 5;

// The operands of one tile. All strides and offsets are in bytes.
struct Tile {
  // If `offset` is -1, `source` is the first input row, and `stride` leads to the next row. Otherwise `source` is an
  // array of row pointers, `stride` leads to the next segment's pointers, and `offset` is added to each pointer.
  const void* source;
  int64_t stride, offset;
  int64_t segments, depth;
  const int64_t* chosen_segments;
  const void* panel;
  int64_t segment_stride;
  void* out;  // The tile's first output row, or row 0 of the whole output if there are `out_rows`.
  int64_t out_stride;
  const int64_t* out_rows;
  bool has_residual, clamps;
  int64_t to_residual;  // The distance from an element of `out` to its residual.
};

// The memory of an fp16 tile, which the assembly addresses from one pointer: zeros at byte 0 to clear the accumulators,
// the bias at byte 64, and at byte 128 the totals of the earlier runs of kHalfRun terms.
struct HalfTileMemory {
  uint16_t zeros[32], bias[32], earlier[kArmTileRows][32];
};

#if defined(DGN_ISA_NEON)

// clang-format off
// Expands `each` for every row that the tile has, with the row's index and the numbers of its four accumulators.
#define DGN_IF_ROW(each, i, a, b, c, d) ".if " #i " < %c[rows]\n" each(#i, #a, #b, #c, #d) ".endif\n"
#define DGN_EACH_ROW(each) \
  DGN_IF_ROW(each, 0, 8, 9, 10, 11) DGN_IF_ROW(each, 1, 12, 13, 14, 15) DGN_IF_ROW(each, 2, 16, 17, 18, 19) \
  DGN_IF_ROW(each, 3, 20, 21, 22, 23) DGN_IF_ROW(each, 4, 24, 25, 26, 27)
// These macros skip the vectors that the tile does not have.
#define DGN_VECTORS(first, second, third, fourth) \
  first "\n.if %c[vectors] > 1\n" second "\n.endif\n.if %c[vectors] > 2\n" third "\n.endif\n" \
  ".if %c[vectors] > 3\n" fourth "\n.endif\n"
#define DGN_MOVE(op, a, b, c, d, address) \
  ".if %c[vectors] == 1\n" op " {v" a ".4s}, " address "\n" \
  ".elseif %c[vectors] == 2\n" op " {v" a ".4s, v" b ".4s}, " address "\n" \
  ".elseif %c[vectors] == 3\n" op " {v" a ".4s, v" b ".4s, v" c ".4s}, " address "\n" \
  ".else\n" op " {v" a ".4s, v" b ".4s, v" c ".4s, v" d ".4s}, " address "\n.endif\n"
// Applies `op` to each of a row's accumulators, with w, x, y or z as its other operand. `\t` is the lane arrangement.
#define DGN_APPLY(op, a, b, c, d, w, x, y, z) \
  DGN_VECTORS(op " v" a ".\\t, v" a ".\\t, " w ".\\t", op " v" b ".\\t, v" b ".\\t, " x ".\\t", \
              op " v" c ".\\t, v" c ".\\t, " y ".\\t", op " v" d ".\\t, v" d ".\\t, " z ".\\t")
#define DGN_ADD_LOADED(a, b, c, d, address) \
  DGN_MOVE("ld1", "28", "29", "30", "31", address) DGN_APPLY("fadd", a, b, c, d, "v28", "v29", "v30", "v31")

#define DGN_STRIDE_ROWS(first, stride) \
  "mov %[p0], " first "\n" \
  ".if %c[rows] > 1\n add %[p1], %[p0], " stride "\n.endif\n.if %c[rows] > 2\n add %[p2], %[p1], " stride "\n.endif\n" \
  ".if %c[rows] > 3\n add %[p3], %[p2], " stride "\n.endif\n.if %c[rows] > 4\n add %[p4], %[p3], " stride "\n.endif\n"
#define DGN_GATHER_ROW(i, a, b, c, d) "ldr %[p" i "], [%[w], #8 * " i "]\n"
#define DGN_OFFSET_ROW(i, a, b, c, d) "add %[p" i "], %[p" i "], %[offset]\n"
// Points p0 to p4 at the input runs of this segment, and w at the segment's weights.
#define DGN_FIND_SEGMENT \
  "tbnz %[offset], #63, 20f\n" \
  "madd %[w], %[segment], %[stride], %[source]\n" DGN_EACH_ROW(DGN_GATHER_ROW) \
  "cbz %[offset], 21f\n" DGN_EACH_ROW(DGN_OFFSET_ROW) "b 21f\n" \
  "20:\n" DGN_STRIDE_ROWS("%[source]", "%[stride]") \
  "21: mov %[w], %[segment]\n" \
  "cbz %[chosen], 22f\n ldr %[w], [%[chosen], %[segment], lsl #3]\n" \
  "22: madd %[w], %[w], %[segment_stride], %[panel]\n"
#define DGN_SCATTER_ROW(i, a, b, c, d) \
  "ldr %[p" i "], [%[out_rows], #8 * " i "]\n madd %[p" i "], %[p" i "], %[out_stride], %[out]\n"
// Points p0 to p4 at the output rows.
#define DGN_FIND_RESULTS \
  "cbz %[out_rows], 23f\n" DGN_EACH_ROW(DGN_SCATTER_ROW) "b 24f\n" \
  "23:\n" DGN_STRIDE_ROWS("%[out]", "%[out_stride]") "24:\n"
#define DGN_RESIDUAL_ROW(i, a, b, c, d) "add %[w], %[p" i "], %[to_residual]\n" DGN_ADD_LOADED(a, b, c, d, "[%[w]]")
#define DGN_CLAMP_ROW(i, a, b, c, d) \
  DGN_APPLY("fmax", a, b, c, d, "%[low]", "%[low]", "%[low]", "%[low]") \
  DGN_APPLY("fmin", a, b, c, d, "%[high]", "%[high]", "%[high]", "%[high]")
#define DGN_STORE_ROW(i, a, b, c, d) DGN_MOVE("st1", a, b, c, d, "[%[p" i "]]")
#define DGN_END_TILE(arrangement) \
  DGN_FIND_RESULTS ".irp t, " arrangement "\n" \
  "tbz %[ending], #0, 25f\n" DGN_EACH_ROW(DGN_RESIDUAL_ROW) \
  "25: tbz %[ending], #1, 26f\n" DGN_EACH_ROW(DGN_CLAMP_ROW) \
  ".endr\n26:\n" DGN_EACH_ROW(DGN_STORE_ROW)
#define DGN_START_ROW(i, a, b, c, d) DGN_MOVE("ld1", a, b, c, d, "[%[start]]")
#define DGN_LOAD_ROW(i, a, b, c, d) "ldr q" i ", [%[p" i "]], #16\n"

#define DGN_TILE_SCRATCH \
  [p0] "=&r"(p[0]), [p1] "=&r"(p[1]), [p2] "=&r"(p[2]), [p3] "=&r"(p[3]), [p4] "=&r"(p[4]), [w] "=&r"(p[5]), \
  [n] "=&r"(p[6]), [segment] "=&r"(p[7])
#define DGN_TILE_OPERANDS \
  [rows] "i"(kRows), [vectors] "i"(kVectors), [source] "r"(t.source), [stride] "r"(t.stride), [offset] "r"(t.offset), \
  [segments] "r"(t.segments), [depth] "r"(t.depth), [chosen] "r"(t.chosen_segments), [panel] "r"(t.panel), \
  [segment_stride] "r"(t.segment_stride), [out] "r"(t.out), [out_stride] "r"(t.out_stride), \
  [out_rows] "r"(t.out_rows), [to_residual] "r"(t.to_residual), \
  [ending] "r"(int64_t{t.has_residual} + 2 * int64_t{t.clamps}), [start] "r"(start), [low] "w"(low), [high] "w"(high)
#define DGN_TILE_CLOBBERS \
  "v8", "v9", "v10", "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", \
  "v25", "v26", "v27", "v28", "v29", "v30", "v31", "v0", "v1", "v2", "v3", "v4", "cc", "memory"

#define DGN_RESUME_ROW(i, a, b, c, d) DGN_MOVE("ld1", a, b, c, d, "[%[p" i "]]")
#define DGN_LOAD_FLOAT(i, a, b, c, d) "ldr s" i ", [%[p" i "]], #4\n"
#define DGN_FLOAT_ROW(i, a, b, c, d) \
  DGN_VECTORS("fmla v" a ".4s, v28.4s, v" i ".s[\\lane]", "fmla v" b ".4s, v29.4s, v" i ".s[\\lane]", \
              "fmla v" c ".4s, v30.4s, v" i ".s[\\lane]", "fmla v" d ".4s, v31.4s, v" i ".s[\\lane]")
#define DGN_FLOAT_STEPS(lanes) \
  ".irp lane, " lanes "\n ld1 {v28.4s-v31.4s}, [%[w]], #64\n" DGN_EACH_ROW(DGN_FLOAT_ROW) ".endr\n"

// The accumulators start as the vectors at `start`, or as the contents of `out` if `start` is null. For every eight of
// depth, the tile prefetches the memory at `ahead` and advances it.
template <int kRows, int kVectors>
DGN_INLINE void float_tile(const Tile& t, const float* start, Vec low, Vec high, uintptr_t& ahead,
                           int64_t ahead_stride) {
  int64_t p[8];
  asm volatile(
      "cbz %[start], 1f\n" DGN_EACH_ROW(DGN_START_ROW) "b 2f\n"
      "1:\n" DGN_FIND_RESULTS DGN_EACH_ROW(DGN_RESUME_ROW)
      "2: mov %[segment], #0\n cbz %[segments], 9f\n"
      "3:\n" DGN_FIND_SEGMENT
      "lsr %[n], %[depth], #3\n tbnz %[depth], #2, 5f\n cbz %[n], 6f\n sub %[n], %[n], #1\n"
      "4: prfm pldl2keep, [%[ahead]]\n add %[ahead], %[ahead], %[ahead_stride]\n"
      DGN_EACH_ROW(DGN_LOAD_ROW) DGN_FLOAT_STEPS("0, 1, 2, 3")
      "5:\n" DGN_EACH_ROW(DGN_LOAD_ROW) DGN_FLOAT_STEPS("0, 1, 2, 3")
      "subs %[n], %[n], #1\n b.ge 4b\n"
      "6: ands %[n], %[depth], #3\n b.eq 8f\n"
      "7:\n" DGN_EACH_ROW(DGN_LOAD_FLOAT) DGN_FLOAT_STEPS("0") "subs %[n], %[n], #1\n b.ne 7b\n"
      "8: add %[segment], %[segment], #1\n cmp %[segment], %[segments]\n b.lt 3b\n"
      "9:\n" DGN_END_TILE("4s")
      : DGN_TILE_SCRATCH, [ahead] "+&r"(ahead)
      : DGN_TILE_OPERANDS, [ahead_stride] "r"(ahead_stride)
      : DGN_TILE_CLOBBERS);
}

#if defined(DGN_ISA_FP16)

#define DGN_LOAD_HALF(i, a, b, c, d) "ldr h" i ", [%[p" i "]], #2\n"
// Multiplies `\lane` of each input row by the registers `\x` and `\y`, which hold one row of a panel.
#define DGN_FIRST_PANEL(i, a, b, c, d) \
  DGN_VECTORS("fmla v" a ".8h, \\x, v" i ".h[\\lane]", "fmla v" b ".8h, \\y, v" i ".h[\\lane]", "", "")
#define DGN_SECOND_PANEL(i, a, b, c, d) \
  DGN_VECTORS("", "", "fmla v" c ".8h, \\x, v" i ".h[\\lane]", "fmla v" d ".8h, \\y, v" i ".h[\\lane]")
#define DGN_HALF_STEP(panel, lane, x, y) \
  ".irp lane, " #lane "\n.irp x, v" #x ".8h\n.irp y, v" #y ".8h\n" DGN_EACH_ROW(panel) ".endr\n.endr\n.endr\n"
#define DGN_TWO_HALF_STEPS(even, odd) \
  "ld1 {v28.8h-v31.8h}, [%[w]], #64\n" \
  DGN_HALF_STEP(DGN_FIRST_PANEL, even, 28, 29) DGN_HALF_STEP(DGN_FIRST_PANEL, odd, 30, 31) \
  ".if %c[vectors] > 2\n ld1 {v28.8h-v31.8h}, [x16], #64\n.endif\n" \
  DGN_HALF_STEP(DGN_SECOND_PANEL, even, 28, 29) DGN_HALF_STEP(DGN_SECOND_PANEL, odd, 30, 31)
// Adds the earlier totals to the accumulators. If bit 16 of x17 is clear there are none yet, and it adds the bias.
#define DGN_EARLIER_ROW(i, a, b, c, d) DGN_ADD_LOADED(a, b, c, d, "[%[n]], x15")
#define DGN_ADD_EARLIER \
  "ubfx x15, x17, #16, #1\n lsl x15, x15, #6\n add %[n], %[start], #64\n add %[n], %[n], x15\n" \
  ".irp t, 8h\n" DGN_EACH_ROW(DGN_EARLIER_ROW) ".endr\n"
#define DGN_KEEP_ROW(i, a, b, c, d) DGN_MOVE("st1", a, b, c, d, "[%[n]], x15") DGN_START_ROW(i, a, b, c, d)

// The tile sums at most 64 terms in a run, then saves the totals to `start->earlier` and clears the accumulators. It
// uses these fixed registers:
//   x14  the depth that remains in the current segment
//   x15  a temporary, and within the inner loops the depth of the current chunk
//   x16  the weight pointer into the second panel
//   x17  bits 0 to 15 count the terms in the current run, and bit 16 is set once totals have been saved
template <int kRows, int kVectors>
DGN_INLINE void half_tile(const Tile& t, int64_t panel_stride, HalfTileMemory* start, float16x8_t low,
                          float16x8_t high) {
  static_assert(kHalfRun == 64);
  int64_t p[8];
  asm volatile(
      DGN_EACH_ROW(DGN_START_ROW)
      "mov x17, #0\n mov %[segment], #0\n cbz %[segments], 9f\n"
      "1:\n" DGN_FIND_SEGMENT
      "add x16, %[w], %[panel_stride]\n mov x14, %[depth]\n"
      "2: add %[n], x14, w17, uxth\n cmp %[n], #64\n b.le 3f\n tst x17, #0xffff\n b.eq 3f\n"
      DGN_ADD_EARLIER "add %[n], %[start], #128\n mov x15, #64\n" DGN_EACH_ROW(DGN_KEEP_ROW) "mov x17, #0x10000\n"
      "3: mov x15, #64\n cmp x14, #64\n csel x15, x14, x15, lt\n add x17, x17, x15\n"
      "lsr %[n], x15, #3\n cbz %[n], 5f\n"
      "4:\n" DGN_EACH_ROW(DGN_LOAD_ROW)
      DGN_TWO_HALF_STEPS(0, 1) DGN_TWO_HALF_STEPS(2, 3) DGN_TWO_HALF_STEPS(4, 5) DGN_TWO_HALF_STEPS(6, 7)
      "subs %[n], %[n], #1\n b.ne 4b\n"
      "5: ands %[n], x15, #7\n b.eq 7f\n"
      "6:\n" DGN_EACH_ROW(DGN_LOAD_HALF)
      "ldp q28, q29, [%[w]], #32\n.if %c[vectors] > 2\n ldp q30, q31, [x16], #32\n.endif\n"
      DGN_HALF_STEP(DGN_FIRST_PANEL, 0, 28, 29) DGN_HALF_STEP(DGN_SECOND_PANEL, 0, 30, 31)
      "subs %[n], %[n], #1\n b.ne 6b\n"
      "7: subs x14, x14, #64\n b.gt 2b\n"
      "add %[segment], %[segment], #1\n cmp %[segment], %[segments]\n b.lt 1b\n"
      "9:\n" DGN_ADD_EARLIER DGN_END_TILE("8h")
      : DGN_TILE_SCRATCH
      : DGN_TILE_OPERANDS, [panel_stride] "r"(panel_stride)
      : DGN_TILE_CLOBBERS, "x14", "x15", "x16", "x17");
}

#endif
// clang-format on

#endif

// Returns the tile for a Gemm's first rows, with elements of type T, over the segments from `first` up to `last`.
template <class T>
DGN_INLINE Tile first_tile(const Gemm& g, const T* panel, int64_t first, int64_t last, int64_t offset, int64_t depth,
                           T* out, const T* residual) {
  constexpr int64_t kBytes = sizeof(T);
  const bool gathers = g.gather != nullptr;
  const bool chooses = g.chosen_segments != nullptr;
  return {
      .source = gathers ? static_cast<const void*>(g.gather + first * g.rows) : static_cast<const T*>(g.a) + offset,
      .stride = gathers ? g.rows * 8 : g.a_stride * kBytes,
      .offset = gathers ? (g.gather_offset + offset) * kBytes : -1,
      .segments = last - first,
      .depth = depth,
      .chosen_segments = chooses ? g.chosen_segments + first : nullptr,
      .panel = panel + ((chooses ? 0 : first * g.depth) + offset) * kPanelWidth,
      .segment_stride = g.depth * kPanelWidth * kBytes,
      .out = out,
      .out_stride = g.out_stride * kBytes,
      .out_rows = g.out_rows,
      .has_residual = residual != nullptr,
      .clamps = g.clamp.low > Clamp().low || g.clamp.high < Clamp().high,
      .to_residual = static_cast<int64_t>(reinterpret_cast<uintptr_t>(residual) - reinterpret_cast<uintptr_t>(out))};
}

DGN_INLINE void move_down(Tile& t, int64_t rows) {
  t.source = static_cast<const char*>(t.source) + rows * (t.offset < 0 ? t.stride : 8);
  if (t.out_rows != nullptr) {
    t.out_rows += rows;
  } else {
    t.out = static_cast<char*>(t.out) + rows * t.out_stride;
  }
}

}  // namespace dragonet::cpu::DGN_ISA
