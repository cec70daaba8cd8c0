#include "backends/cpu/isa/arm_tiles.h"
#include "backends/cpu/isa/tiles.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

// A tile is one panel wide. With AVX-512, where a panel row is one vector and there are 32 registers, it is four.
constexpr int64_t kTileWidth = kLanes == kPanelWidth ? 4 * kPanelWidth : kPanelWidth;
constexpr int kTileVectors = kTileWidth / kLanes;
constexpr int64_t kUnroll = 4;
// Output rows that are this many floats (1 KB) apart are too far apart for the hardware prefetcher, so tiles prefetch
// them.
constexpr int64_t kFarStride = 256;
// A tile prefetches at most this many bytes for each kUnroll of depth: one cache line, or two if it is four panels
// wide.
constexpr int64_t kMostPrefetchBytes = kTileWidth > kPanelWidth ? 128 : 64;

// One pass over a part of K: `depth` floats from `offset`, in each segment from `first` up to `last`.
struct Pass {
  int64_t first, last, offset, depth;
  bool resumes, ends;  // Between passes, the partial sums are kept in `out`.
  // The tiles prefetch from `ahead` while they compute, `prefetch_bytes` for each kUnroll of depth. That memory is in
  // `streams` parts, `stream_bytes` apart, and successive tiles take the parts in turn.
  uintptr_t ahead = 0;
  int64_t prefetch_bytes = 0, streams = 1, stream_bytes = 0, stream = 0;
};

template <int kRows, int kVectors>
struct Accumulators {
  Vec v[kRows][kVectors];

  DGN_INLINE void add(const float* const* a, int64_t k, const float* panel, int64_t panel_stride) {
    constexpr int kInPanel = kPanelWidth / kLanes;
    Vec weights[kVectors];
    DGN_UNROLL
    for (int j = 0; j < kVectors; ++j) weights[j] = load(panel + j / kInPanel * panel_stride + j % kInPanel * kLanes);
    // A little core runs in order, so each row's input is loaded one row early. AVX2 has no spare register for that.
    constexpr bool kLoadsAhead = kLanes == 4;
    float next = a[0][k];
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const float x = kLoadsAhead ? next : a[i][k];
      if (kLoadsAhead && i + 1 < kRows) next = a[i + 1][k];
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) multiply_add_in_place(v[i][j], x, weights[j]);
    }
  }
};

// Computes one column of tiles, from row `first` up to `last`.
template <int kRows, int kVectors, bool kPlain>
void strip(const Gemm& g, int64_t first, int64_t last, int64_t column, Pass& given) {
  const Pass pass = given;
  const Runs<float> runs(g);
  const Results<kVectors, kPlain> results(g, column, pass.ends);
  const float* const panels = static_cast<const float*>(g.panels) + column * panel_depth(g) + pass.offset * kPanelWidth;
  const int64_t panel_stride = panel_depth(g) * kPanelWidth;
  const int64_t segment_floats = g.depth * kPanelWidth;
  const int64_t unrolled_end = pass.offset + pass.depth / kUnroll * kUnroll;
  const int64_t end = pass.offset + pass.depth;
  // A layer writes a whole tensor. A matmul with no bias writes scratch memory, which is already in the cache.
  const bool is_far = g.bias != nullptr && g.out_stride >= kFarStride;
  Vec bias[kVectors];
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j)
    bias[j] = g.bias != nullptr && results.lanes(j) > 0 ? load(g.bias + column + j * kLanes, results.lanes(j)) : Vec{};

  for (int64_t row = first; row < last; row += kRows) {
    uintptr_t ahead = given.ahead + given.stream * pass.stream_bytes;
    if (is_far) opaque(&results)->template prefetch<kRows>(row);
    // The bias is reloaded from memory, because the accumulators need all the registers.
    const Vec* const start = opaque(&bias[0]);
    Accumulators<kRows, kVectors> sums;
    DGN_UNROLL
    for (int i = 0; i < kRows; ++i) {
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) {
        const bool resumes = pass.resumes && results.lanes(j) > 0;
        sums.v[i][j] = resumes ? load(results.out + results.offset(row + i) + j * kLanes, results.lanes(j)) : start[j];
      }
    }
    for (int64_t segment = pass.first; segment < pass.last; ++segment) {
      const float* panel = panels + (kPlain ? segment : panel_segment(g, segment)) * segment_floats;
      const float* a[kRows];
      runs.find(segment, row, a);
      int64_t k = pass.offset;
      for (; k < unrolled_end; k += kUnroll, panel += kUnroll * kPanelWidth, ahead += pass.prefetch_bytes) {
        if (kVectors <= kTileVectors)
          __builtin_prefetch(reinterpret_cast<const void*>(ahead), 0, 2);  // NOLINT(performance-no-int-to-ptr)
        if (kVectors <= kTileVectors && kMostPrefetchBytes > 64)
          __builtin_prefetch(reinterpret_cast<const void*>(ahead + 64), 0, 2);  // NOLINT(performance-no-int-to-ptr)
        DGN_UNROLL
        for (int u = 0; u < kUnroll; ++u) sums.add(a, k + u, panel + u * kPanelWidth, panel_stride);
      }
      DGN_NO_UNROLL
      for (; k < end; ++k, panel += kPanelWidth) sums.add(a, k, panel, panel_stride);
    }
    if (++given.stream == pass.streams) {
      given.ahead = ahead - (pass.streams - 1) * pass.stream_bytes;
      given.stream = 0;
    }
    opaque(&results)->template put<kRows>(row, [&](int i, int j) { return sums.v[i][j]; });
  }
}

using Strip = void (*)(const Gemm&, int64_t, int64_t, int64_t, Pass&);

template <int kVectors, bool kPlain>
constexpr Strip kStrips[kTileRows] = {strip<1, kVectors, kPlain>, strip<2, kVectors, kPlain>,
                                      strip<3, kVectors, kPlain>, strip<4, kVectors, kPlain>,
                                      strip<5, kVectors, kPlain>, strip<6, kVectors, kPlain>};

DGN_INLINE const Strip* strips_for(int64_t width, bool may_be_plain) {
  if (width >= kTileWidth && may_be_plain) return kStrips<kTileVectors, true>;
#if defined(DGN_ISA_AVX512)
  // A tile must not read past the last panel.
  if (width == 3 * kLanes && may_be_plain) return kStrips<3, true>;
  if (width > 2 * kLanes && width <= 3 * kLanes) return kStrips<3, false>;
  if (width == 2 * kLanes && may_be_plain) return kStrips<2, true>;
  if (width <= kLanes) return kStrips<1, false>;
#endif
  return width > kTileWidth / 2 ? kStrips<kTileVectors, false> : kStrips<kTileVectors / 2, false>;
}

#if defined(DGN_ISA_NEON)
constexpr int kMostRows = kArmTileRows;

// Computes a column of tiles as `strip` does, with Arm's assembly tile, for a whole panel or half a panel.
template <int kRows, int kVectors>
void arm_strip(const Gemm& g, int64_t first, int64_t last, int64_t column, Pass& pass) {
  static constexpr float kNoBias[kPanelWidth] = {};
  Tile tile =
      first_tile(g, static_cast<const float*>(g.panels) + column * panel_depth(g), pass.first, pass.last, pass.offset,
                 pass.depth, g.out + column, pass.ends && g.residual != nullptr ? g.residual + column : nullptr);
  tile.clamps &= pass.ends;
  const float* const start = pass.resumes ? nullptr : (g.bias != nullptr ? g.bias + column : kNoBias);
  const Vec low = splat(g.clamp.low);
  const Vec high = splat(g.clamp.high);
  const int64_t prefetch_bytes = smaller(64, 2 * pass.prefetch_bytes);
  uintptr_t ahead = pass.ahead;
  move_down(tile, first);
  for (int64_t row = first; row < last; row += kRows, move_down(tile, kRows))
    float_tile<kRows, kVectors>(tile, start, low, high, ahead, prefetch_bytes);
  pass.ahead = ahead;
}

template <int kVectors>
constexpr Strip kArmStrips[kArmTileRows] = {arm_strip<1, kVectors>, arm_strip<2, kVectors>, arm_strip<3, kVectors>,
                                            arm_strip<4, kVectors>, arm_strip<5, kVectors>};
#else
constexpr int kMostRows = kTileRows;
#endif

// Multiplies every row by each panel in turn. Meanwhile the tiles prefetch the next panel.
void run_pass(const Gemm& g, const RowTiles& tiles, Pass pass) {
  const int64_t columns_of_tiles = (g.columns + kTileWidth - 1) / kTileWidth;
  const int64_t start = pass.first < pass.last ? panel_segment(g, pass.first) * g.depth + pass.offset : 0;
  const bool has_upcoming = g.upcoming.start != nullptr;
  const int64_t depth = (pass.last - pass.first) * pass.depth;
  pass.streams = has_upcoming ? 1 : kTileWidth / kPanelWidth;
  pass.stream_bytes = panel_depth(g) * kPanelWidth * 4;
  const int64_t rounds = tiles.count / pass.streams * (depth / kUnroll) + 1;
  const int64_t bytes = has_upcoming ? g.upcoming.bytes / columns_of_tiles : depth * kPanelWidth * 4;
  pass.prefetch_bytes = smaller(kMostPrefetchBytes, bytes / rounds + 1);
  pass.ahead = reinterpret_cast<uintptr_t>(g.upcoming.start);
  const bool may_be_plain = g.out_rows == nullptr && g.chosen_segments == nullptr;
  int64_t column = 0;
  // A single row is limited by the latency of its accumulators and of memory, so it takes several panels at once.
  constexpr int kRowVectors = 8;
  for (; g.rows == 1 && may_be_plain && column + kRowVectors * kLanes <= g.columns; column += kRowVectors * kLanes) {
    strip<1, kRowVectors, true>(g, 0, 1, column, pass);
  }
  for (int64_t width = 0; column < g.columns; column += width) {
    // A tile of one panel has too few accumulators to hide their latency, so five panels go as 3 + 2.
    const bool has_five = kTileWidth == 4 * kPanelWidth && (g.columns - column + kPanelWidth - 1) / kPanelWidth == 5;
    width = has_five ? 3 * kPanelWidth : smaller(kTileWidth, g.columns - column);
    pass.stream = 0;
    if (!has_upcoming)
      pass.ahead =
          reinterpret_cast<uintptr_t>(g.panels) + 4 * ((column + width) * panel_depth(g) + start * kPanelWidth);
#if defined(DGN_ISA_NEON)
    const Strip* by_rows =
        width == kPanelWidth ? kArmStrips<4> : (width == 8 ? kArmStrips<2> : strips_for(width, false));
#else
    const Strip* by_rows = strips_for(width, may_be_plain);
#endif
    tiles.for_strips(
        [&](int64_t rows, int64_t first, int64_t last) { by_rows[rows - 1](g, first, last, column, pass); });
  }
}

}  // namespace

void gemm(const Gemm& g) {
  if (g.rows == 0) return;
  const RowTiles tiles(g.rows, kMostRows);
  const int64_t depth = g.segments * g.depth;
  // The rows are read again for each panel, so a pass takes only as much of K as fits in half of the L2 cache. This
  // does not change the order of the additions.
  const int64_t fitting = cache_bytes() / 8 / smaller(g.rows + 2 * kTileWidth, 256);
  if (depth <= fitting * 3 / 2 || g.columns <= smaller(2 * kTileWidth, 64))
    return run_pass(g, tiles, {0, g.segments, 0, g.depth, false, true});
  const int64_t parts = (g.depth + fitting - 1) / fitting;
  const int64_t part = (g.depth + parts * kUnroll - 1) / (parts * kUnroll) * kUnroll;
  const int64_t together = parts > 1 ? 1 : fitting / g.depth;
  for (int64_t first = 0; first < g.segments; first += together) {
    const int64_t last = smaller(first + together, g.segments);
    for (int64_t offset = 0; offset < g.depth; offset += part) {
      run_pass(g, tiles,
               {first, last, offset, smaller(part, g.depth - offset), first + offset > 0,
                last == g.segments && offset + part >= g.depth});
    }
  }
}

}  // namespace dragonet::cpu::DGN_ISA
