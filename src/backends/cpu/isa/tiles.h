// What the products of floats, halves and codes share: how rows are cut into tiles, and where a row comes from and
// goes.
#pragma once

#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {

// Rows are shared out evenly: 49 become 4 tiles of 6 and 5 of 5, where a tile of 1 would wait on its own sums.
struct RowTiles {
  DGN_INLINE explicit RowTiles(int64_t rows, int64_t most = kTileRows)
      : count((rows + most - 1) / most),
        short_rows(rows / count),
        long_end(rows % count * (short_rows + 1)),
        end(rows) {}

  // Calls `strip(rows, first, last)` for the rows that go in tiles of so many.
  DGN_INLINE void for_strips(auto strip) const {
    if (long_end > 0) strip(short_rows + 1, 0, long_end);
    strip(short_rows, long_end, end);
  }

  int64_t count, short_rows, long_end, end;
};

// A copy of where the rows are, which the stores of results cannot be thought to change.
template <class T>
struct Runs {
  DGN_INLINE explicit Runs(const Gemm& g)
      : a(static_cast<const T*>(g.a)),
        gather(g.gather),
        offset(g.gather_offset),
        step(g.gather != nullptr ? g.rows : g.a_stride) {}

  template <int kRows>
  DGN_INLINE void find(int64_t segment, int64_t row, const T* (&runs)[kRows]) const {
    if (gather != nullptr) {
      const void* const* own = opaque(gather + segment * step + row);
      DGN_UNROLL
      for (int i = 0; i < kRows; ++i) runs[i] = static_cast<const T*>(own[i]) + offset;
      return;
    }
    runs[0] = opaque(a + row * step);
    DGN_UNROLL
    for (int i = 1; i < kRows; ++i) runs[i] = opaque(runs[i - 1] + step);
  }

  const T* a;
  const void* const* gather;
  int64_t offset, step;
};

DGN_INLINE int64_t panel_segment(const Gemm& g, int64_t segment) {
  return g.chosen_segments != nullptr ? g.chosen_segments[segment] : segment;
}

DGN_INLINE int64_t panel_depth(const Gemm& g) {
  return (g.chosen_segments != nullptr ? g.panel_segments : g.segments) * g.depth;
}

// Where one column of tiles goes. A plain tile is of whole vectors and of neighbouring rows, and so needs no tests.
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

  // Asks for a tile's lines of the result and the residual. Where rows lie far apart, the processor does not foresee
  // them.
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

  // Stores `value(i, j)`, vector j of row i, with the residual and the clamp.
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
