// Helpers that the fp32, fp16 and integer matmuls share: they divide rows into tiles, and locate each row's input and
// output.
#pragma once

#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {

// Divides rows evenly into tiles. 49 rows become 4 tiles of 6 and 5 tiles of 5, because a tile of 1 would have too few
// accumulators to hide their latency.
struct RowTiles {
  DGN_INLINE explicit RowTiles(int64_t rows, int64_t most = kTileRows)
      : count((rows + most - 1) / most),
        short_rows(rows / count),
        long_end(rows % count * (short_rows + 1)),
        end(rows) {}

  // Calls `strip(rows, first, last)` for each range of rows whose tiles all have `rows` rows.
  DGN_INLINE void for_strips(auto strip) const {
    if (long_end > 0) strip(short_rows + 1, 0, long_end);
    strip(short_rows, long_end, end);
  }

  int64_t count, short_rows, long_end, end;
};

// Locates the input rows. It copies the Gemm's members, so the compiler knows that no store changes them.
template <class T>
struct Runs {
  DGN_INLINE explicit Runs(const Gemm& g)
      : a(static_cast<const T*>(g.a)),
        gather(g.gather),
        offset(g.gather_offset),
        stride(g.gather != nullptr ? g.rows : g.a_stride) {}

  template <int kRows>
  DGN_INLINE void find(int64_t segment, int64_t row, const T* (&runs)[kRows]) const {
    if (gather != nullptr) {
      const void* const* own = opaque(gather + segment * stride + row);
      DGN_UNROLL
      for (int i = 0; i < kRows; ++i) runs[i] = static_cast<const T*>(own[i]) + offset;
      return;
    }
    runs[0] = opaque(a + row * stride);
    DGN_UNROLL
    for (int i = 1; i < kRows; ++i) runs[i] = opaque(runs[i - 1] + stride);
  }

  const T* a;
  const void* const* gather;
  int64_t offset, stride;
};

DGN_INLINE int64_t panel_segment(const Gemm& g, int64_t segment) {
  return g.chosen_segments != nullptr ? g.chosen_segments[segment] : segment;
}

DGN_INLINE int64_t panel_depth(const Gemm& g) {
  return (g.chosen_segments != nullptr ? g.panel_segments : g.segments) * g.depth;
}

// Locates the output of one column of tiles. A plain tile has only whole vectors and consecutive rows, so it needs no
// checks.
template <int kVectors, bool kPlain>
struct Results {
  DGN_INLINE Results(const Gemm& g, int64_t column, bool ends = true)
      : out(g.out + column),
        residual(ends && g.residual != nullptr ? g.residual + column : nullptr),
        rows(g.out_rows),
        stride(g.out_stride),
        width(g.columns - column),
        low(splat(ends ? g.clamp.low : Clamp().low)),
        high(splat(ends ? g.clamp.high : Clamp().high)) {}

  DGN_INLINE int64_t lanes(int vector) const { return kPlain ? kLanes : width - vector * kLanes; }
  DGN_INLINE int64_t offset(int64_t row) const { return (!kPlain && rows != nullptr ? rows[row] : row) * stride; }

  // Prefetches a tile's cache lines of the result and the residual. The hardware prefetcher misses rows that lie far
  // apart.
  template <int kRows>
  DGN_INLINE void prefetch(int64_t row) const {
    DGN_NO_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const int64_t at = offset(row + i);
      DGN_UNROLL
      for (int64_t column = 0; column < kVectors * kLanes; column += 16) {
        __builtin_prefetch(out + at + column, 1);
        if (residual != nullptr) __builtin_prefetch(residual + at + column);
      }
    }
  }

  // Stores `value(i, j)`, which is vector j of row i, after adding the residual and clamping.
  template <int kRows>
  DGN_INLINE void put(int64_t row, auto value) const {
    const Results r = *this;
    const auto put_all = [&](auto added) __attribute__((always_inline)) {
      int64_t at = r.offset(row);
      DGN_UNROLL
      for (int i = 0; i < kRows; ++i) {
        if (i > 0) at = kPlain ? opaque(at + r.stride) : r.offset(row + i);
        DGN_UNROLL
        for (int j = 0; j < kVectors; ++j) {
          if (r.lanes(j) > 0)
            store(r.out + at + j * kLanes, at_most(at_least(added(value(i, j), at, j), low), high), r.lanes(j));
        }
      }
    };
    if (kPlain && r.residual == nullptr) return put_all([](Vec v, int64_t /*at*/, int /*j*/) { return v; });
    put_all([&](Vec v, int64_t at, int j) {
      return kPlain || r.residual != nullptr ? v + load(r.residual + at + j * kLanes, r.lanes(j)) : v;
    });
  }

  float* out;
  const float* residual;
  const int64_t* rows;
  int64_t stride, width;
  Vec low, high;
};

}  // namespace dragonet::cpu::DGN_ISA
