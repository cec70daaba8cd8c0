#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

// A tile is one panel wide, or two where a panel is a single vector.
constexpr int64_t kTileWidth = kLanes == kPanelWidth ? 2 * kPanelWidth : kPanelWidth;
constexpr int kTileVectors = kTileWidth / kLanes;
constexpr int64_t kUnroll = 4;

DGN_INLINE int64_t panel_depth(const Gemm& g) {
  return (g.chosen_segments != nullptr ? g.panel_segments : g.segments) * g.depth;
}

// Memory that a tile asks for while it computes: `step` bytes for each kUnroll of depth.
struct Prefetch {
  uintptr_t address;
  int64_t step;
};

template <int kRows, int kVectors>
struct Sums {
  Vec v[kRows][kVectors];

  DGN_INLINE void add(const float* const* a, int64_t k, const float* panel, int64_t vector_step) {
    Vec weights[kVectors];
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) weights[j] = load(panel + j * vector_step);
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const Vec x = splat(a[i][k]);
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) v[i][j] = in_place(mul_add(x, weights[j], v[i][j]));
    }
  }

  DGN_INLINE void finish(const Gemm& g, int64_t at, int64_t width) {
    float* const out = g.out;
    const float* const residual = g.residual;
    const int64_t stride = g.out_stride;
    const Clamp clamp = g.clamp;
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        const int64_t lanes = width - j * kLanes;
        if (lanes <= 0) continue;
        const int64_t here = at + i * stride + j * kLanes;
        store(out + here, clamped(residual != nullptr ? v[i][j] + load(residual + here, lanes) : v[i][j], clamp),
              lanes);
      }
    }
  }
};

template <int kRows, int kVectors>
void tile(const Gemm& g, int64_t row, int64_t column, Prefetch& ahead) {
  const int64_t width = g.columns - column;
  const int64_t depth = g.depth;
  Sums<kRows, kVectors> sums;
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j) {
    const int64_t lanes = width - j * kLanes;
    const Vec bias = g.bias != nullptr && lanes > 0 ? load(g.bias + column + j * kLanes, lanes) : Vec{};
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) sums.v[i][j] = bias;
  }
  const float* const first = g.panels + column * panel_depth(g);
  const int64_t vector_step = kLanes == kPanelWidth ? panel_depth(g) * kPanelWidth : kLanes;
  auto [address, step] = ahead;
  for (int64_t segment = 0; segment < g.segments; ++segment) {
    const float* panel =
        first + (g.chosen_segments != nullptr ? g.chosen_segments[segment] : segment) * depth * kPanelWidth;
    const float* a[kRows];
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i)
      a[i] = g.gather != nullptr ? g.gather[segment * g.rows + row + i] : g.a + (row + i) * g.a_stride;
    int64_t k = 0;
    for (; k + kUnroll <= depth; k += kUnroll, panel += kUnroll * kPanelWidth, address += step) {
      __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);  // NOLINT(performance-no-int-to-ptr)
      DGN_UNROLL
      for (int u = 0; u < kUnroll; ++u) sums.add(a, k + u, panel + u * kPanelWidth, vector_step);
    }
    for (; k < depth; ++k, panel += kPanelWidth) sums.add(a, k, panel, vector_step);
  }
  ahead.address = address;
  const int64_t at = row * g.out_stride + column;
  // Apart, so that whole tiles store with no test per vector.
  if (width >= kVectors * kLanes) return sums.finish(g, at, kVectors * kLanes);
  sums.finish(g, at, width);
}

using Tile = void (*)(const Gemm&, int64_t, int64_t, Prefetch&);

template <int kVectors>
constexpr Tile kTiles[kTileRows] = {tile<1, kVectors>, tile<2, kVectors>, tile<3, kVectors>,
                                    tile<4, kVectors>, tile<5, kVectors>, tile<6, kVectors>};

}  // namespace

void gemm(const Gemm& g) {
  if (g.rows == 0) return;
  // Rows are shared out evenly: 49 become 4 tiles of 6 and 5 of 5, where a tile of 1 would wait on its own sums.
  const int64_t tiles = (g.rows + kTileRows - 1) / kTileRows;
  const int64_t short_rows = g.rows / tiles;
  const int64_t long_tiles = g.rows % tiles;
  const int64_t panel_floats = panel_depth(g) * kPanelWidth;
  const auto run = [&](int64_t index, int64_t column, Prefetch& ahead) {
    const Tile* by_rows = g.columns - column > kTileWidth / 2 ? kTiles<kTileVectors> : kTiles<kTileVectors / 2>;
    by_rows[short_rows - (index < long_tiles ? 0 : 1)](g, index * short_rows + smaller(index, long_tiles), column,
                                                       ahead);
  };

  // Weights that fit in half of a 32 KB L1 stay there while the rows stream past.
  if (g.columns * g.segments * g.depth <= 4096) {
    Prefetch idle{reinterpret_cast<uintptr_t>(g.panels), 0};
    for (int64_t index = 0; index < tiles; ++index) {
      for (int64_t column = 0; column < g.columns; column += kTileWidth) run(index, column, idle);
    }
    return;
  }
  // Otherwise each panel serves every row, and between them the tiles fetch the next one from memory.
  constexpr int64_t kBytesPerUnroll = kUnroll * kTileWidth * sizeof(float);
  const int64_t step = smaller(64, (kBytesPerUnroll + tiles - 1) / tiles);
  for (int64_t column = 0; column < g.columns; column += kTileWidth) {
    Prefetch ahead{reinterpret_cast<uintptr_t>(g.panels + (column + kTileWidth) / kPanelWidth * panel_floats), step};
    for (int64_t index = 0; index < tiles; ++index) run(index, column, ahead);
  }
}

}  // namespace dragonet::cpu::DGN_ISA
