// Matmul in fp16.
#include "backends/cpu/isa/arm_tiles.h"
#include "backends/cpu/isa/half_vector.h"
#include "backends/cpu/isa/tiles.h"

#if defined(DGN_HAS_FP16)

namespace dragonet::cpu::DGN_ISA {
namespace {

#if defined(DGN_ISA_FP16)
constexpr int kHalfVectors = 4;
#else
constexpr int kHalfVectors = 2;

// Emulates the tile in arm_tiles.h, with the same roundings in the same order.
template <int kRows, int kVectors>
DGN_INLINE void half_tile(const Tile& t, int64_t /*panel_stride*/, HalfTileMemory* memory, HalfVec low, HalfVec high) {
  const auto at = [](const void* base, int64_t bytes) {
    return reinterpret_cast<const uint16_t*>(static_cast<const char*>(base) + bytes);
  };
  HalfVec totals[kRows * kVectors];
  for (int n = 0; n < kRows * kVectors; ++n) totals[n] = load_half(memory->bias + n % kVectors * kHalfLanes);
  HalfVec sums[kRows * kVectors] = {};
  const auto end_run = [&] {
    DGN_UNROLL
    for (int n = 0; n < kRows * kVectors; ++n) {
      totals[n] = plus(totals[n], sums[n]);
      sums[n] = HalfVec{};
    }
  };
  for (int64_t segment = 0, in_run = 0; segment < t.segments; ++segment) {
    const uint16_t* a[kRows];
    for (int i = 0; i < kRows; ++i)
      a[i] = t.offset < 0
                 ? at(t.source, i * t.stride)
                 : at(*reinterpret_cast<const void* const*>(at(t.source, segment * t.stride + i * 8)), t.offset);
    const uint16_t* w =
        at(t.panel, (t.chosen_segments != nullptr ? t.chosen_segments[segment] : segment) * t.segment_stride);
    for (int64_t k = 0; k < t.depth;) {
      if (in_run > 0 && in_run + t.depth - k > kHalfRun) {
        end_run();
        in_run = 0;
      }
      const int64_t depth = smaller(t.depth - k, kHalfRun);
      alignas(HalfVec) float x[kRows][kHalfRun];
      for (int i = 0; i < kRows; ++i) {
        for (int64_t u = 0; u < depth; u += kHalfLanes) write(x[i] + u, load_half(a[i] + k + u, depth - u));
      }
      for (int64_t u = 0; u < depth; ++u, w += kPanelWidth) {
        DGN_UNROLL
        for (int n = 0; n < kRows * kVectors; ++n)
          sums[n] = plus_times(sums[n], splat(x[n / kVectors][u]), load_half(w + n % kVectors * kHalfLanes));
      }
      in_run += depth;
      k += depth;
    }
  }
  end_run();
  for (int n = 0; n < kRows * kVectors; ++n) {
    const int64_t row = t.out_rows != nullptr ? t.out_rows[n / kVectors] : n / kVectors;
    char* const out = static_cast<char*>(t.out) + row * t.out_stride + n % kVectors * sizeof(HalfBits);
    const HalfVec sum = t.has_residual ? plus(totals[n], load_half(at(out, t.to_residual))) : totals[n];
    write(out, bits_of(t.clamps ? between(sum, low, high) : sum));
  }
}
#endif

// Computes one column of tiles, from row `first` up to `last`.
template <int kRows, int kVectors>
void strip(const HalfGemm& g, Tile tile, int64_t first, int64_t last, HalfTileMemory& memory) {
  const HalfVec low = splat_half(g.clamp.low);
  const HalfVec high = splat_half(g.clamp.high);
  const int64_t panel_stride = panel_depth(g) * kPanelWidth * 2;
  move_down(tile, first);
  for (int64_t row = first; row < last; row += kRows, move_down(tile, kRows))
    half_tile<kRows, kVectors>(tile, panel_stride, &memory, low, high);
}

using Strip = void (*)(const HalfGemm&, Tile, int64_t, int64_t, HalfTileMemory&);

template <int kVectors>
const Strip* strips_for(int64_t width) {
  static constexpr Strip kStrips[kArmTileRows] = {strip<1, kVectors>, strip<2, kVectors>, strip<3, kVectors>,
                                                  strip<4, kVectors>, strip<5, kVectors>};
  if constexpr (kVectors > 1) {
    if (width <= (kVectors - 1) * kHalfLanes) return strips_for<kVectors - 1>(width);
  }
  return kStrips;
}

// Computes the last columns if they end in a partial vector. Each tile goes through a temporary buffer.
void ragged_strip(const HalfGemm& g, Tile tile, int64_t column, HalfTileMemory& memory) {
  const int64_t width = g.columns - column;
  const HalfVec low = splat_half(g.clamp.low);
  const HalfVec high = splat_half(g.clamp.high);
  uint16_t sums[kArmTileRows][kHalfVectors * kHalfLanes];
  tile.out_rows = nullptr;
  tile.out_stride = sizeof sums[0];
  tile.has_residual = tile.clamps = false;
  for (int64_t row = 0; row < g.rows; row += kArmTileRows, move_down(tile, kArmTileRows)) {
    const int64_t rows = smaller(kArmTileRows, g.rows - row);
    tile.out = sums;
    strips_for<kHalfVectors>(width)[rows - 1](g, tile, 0, rows, memory);
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t at = (g.out_rows != nullptr ? g.out_rows[row + i] : row + i) * g.out_stride + column;
      for (int64_t j = 0; j < width; j += kHalfLanes) {
        HalfVec sum = load_half(sums[i] + j);
        if (g.half_residual != nullptr) sum = plus(sum, load_half(g.half_residual + at + j, width - j));
        write_first(g.half_out + at + j, bits_of(between(sum, low, high)), width - j);
      }
    }
  }
}

}  // namespace

void half_gemm(const HalfGemm& g) {
  constexpr int64_t kWidth = kHalfVectors * kHalfLanes;
  const RowTiles tiles(g.rows, kArmTileRows);
  HalfTileMemory memory{};
  for (int64_t column = 0; column < g.columns; column += kWidth) {
    const int64_t width = smaller(g.columns - column, kWidth);
    for (int64_t j = 0; j < width && g.bias != nullptr; j += kHalfLanes)
      write(memory.bias + j, bits_of(load_half(g.bias + column + j, width - j)));
    const Tile tile =
        first_tile(g, static_cast<const uint16_t*>(g.panels) + column * panel_depth(g), 0, g.segments, 0, g.depth,
                   g.half_out + column, g.half_residual != nullptr ? g.half_residual + column : nullptr);
    if (width % kHalfLanes != 0) return ragged_strip(g, tile, column, memory);
    const Strip* by_rows = strips_for<kHalfVectors>(width);
    tiles.for_strips(
        [&](int64_t rows, int64_t first, int64_t last) { by_rows[rows - 1](g, tile, first, last, memory); });
  }
}

}  // namespace dragonet::cpu::DGN_ISA

#endif
