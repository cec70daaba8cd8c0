// Products in fp16, which Armv8.2 computes twice as fast as those in fp32.
#include "backends/cpu/isa/tiles.h"

#if defined(DGN_ISA_FP16)

namespace dragonet::cpu::DGN_ISA {
namespace {

// As add_product. Only the first 16 registers have lanes for this instruction, and Clang gives those only to vectors.
DGN_INLINE float16x8_t plus_product(float16x8_t sum, float16_t a, float16x8_t b) {
#if defined(__clang__)
  return vfmaq_n_f16(sum, b, a);
#else
  asm volatile("fmla %0.8h, %2.8h, %1.h[0]" : "+w"(sum) : "x"(a), "w"(b));
  return sum;
#endif
}

// One column of tiles, kPanels wide. Six rows of two panels take 24 registers.
template <int kRows, int kPanels>
void strip(const HalfGemm& g, int64_t first, int64_t last, int64_t column) {
  constexpr int kHalves = 2 * kPanels;
  constexpr int kVectors = 2 * kHalves;
  const Runs<float16_t> runs(g);
  const int64_t panel_step = panel_depth(g) * kPanelWidth;
  const float16_t* const panels = static_cast<const float16_t*>(g.panels) + column * panel_depth(g);
  for (int64_t row = first; row < last; row += kRows) {
    Vec memory[kRows][kVectors]{};
    Vec(*const totals)[kVectors] = opaque(&memory[0]);
    for (int64_t segment = 0; segment < g.segments; ++segment) {
      const float16_t* a[kRows];
      runs.find(segment, row, a);
      const float16_t* panel = panels + panel_segment(g, segment) * g.depth * kPanelWidth;
      for (int64_t k = 0; k < g.depth;) {
        float16x8_t sums[kRows][kHalves];
        DGN_UNROLL
        for (int i = 0; i < kRows; ++i) {
          DGN_UNROLL
          for (int j = 0; j < kHalves; ++j) sums[i][j] = float16x8_t{};
        }
        for (const int64_t end = smaller(k + kHalfRun, g.depth); k < end; ++k, panel += kPanelWidth) {
          float16x8_t w[kHalves];
          DGN_UNROLL
          for (int j = 0; j < kHalves; ++j) w[j] = read<float16x8_t>(panel + j / 2 * panel_step + j % 2 * 8);
          DGN_UNROLL
          for (int i = 0; i < kRows; ++i) {
            const float16_t x = a[i][k];
            DGN_UNROLL
            for (int j = 0; j < kHalves; ++j) sums[i][j] = plus_product(sums[i][j], x, w[j]);
          }
        }
        DGN_UNROLL
        for (int i = 0; i < kRows; ++i) {
          DGN_UNROLL
          for (int j = 0; j < kHalves; ++j) {
            totals[i][2 * j] += vcvt_f32_f16(vget_low_f16(sums[i][j]));
            totals[i][2 * j + 1] += vcvt_high_f32_f16(sums[i][j]);
          }
        }
      }
    }
    const Results<kVectors, false> results(g, column);
    for (int i = 0; i < kRows; ++i) {
      results.template put<1>(row + i, [&](int /*row*/, int j) {
        return mul_add(totals[i][j], splat(g.row_scales[row + i]),
                       load(g.bias + column + j * kLanes, results.lanes(j)));
      });
    }
  }
}

using Strip = void (*)(const HalfGemm&, int64_t, int64_t, int64_t);

template <int kPanels>
constexpr Strip kStrips[kTileRows] = {strip<1, kPanels>, strip<2, kPanels>, strip<3, kPanels>,
                                      strip<4, kPanels>, strip<5, kPanels>, strip<6, kPanels>};

void multiply(const HalfGemm& g) {
  const RowTiles tiles(g.rows);
  for (int64_t column = 0; column < g.columns; column += 2 * kPanelWidth) {
    const Strip* by_rows = g.columns - column > kPanelWidth ? kStrips<2> : kStrips<1>;
    tiles.for_strips([&](int64_t rows, int64_t first, int64_t last) { by_rows[rows - 1](g, first, last, column); });
  }
}

void encode(const float* in, uint16_t* out, int64_t count, float factor) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    const float16x4_t halves = vcvt_f16_f32(load(in + i, lanes) * factor);
    __builtin_memcpy(out + i, &halves, 2 * lanes);
  });
}

}  // namespace

extern const HalfLoops kHalfLoops;
constinit const HalfLoops kHalfLoops = {encode, multiply};

}  // namespace dragonet::cpu::DGN_ISA

#endif
