// Loops that combine or move whole pixels.
#include "backends/cpu/isa/loops.h"
#include "backends/cpu/isa/vector_math.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

// Pools kVectors vectors of channels at once, which gives the processor independent chains to overlap.
template <bool kMax, int kVectors>
DGN_INLINE void pool_channels(const PoolWindow& w, int64_t channel, int64_t lanes) {
  // A long row is summed in blocks, so that rounding error does not build up.
  constexpr int64_t kBlock = 256;
  Vec totals[kVectors];
  for (Vec& total : totals) total = splat(kMax ? -kInfinity : 0);
  for (int64_t y = 0; y < w.rows; ++y) {
    for (int64_t start = 0; start < w.columns; start += kBlock) {
      Vec sums[kVectors] = {};
      for (int64_t x = start; x < smaller(start + kBlock, w.columns); ++x) {
        const float* pixel = w.in + y * w.row_stride + x * w.column_stride + channel;
        DGN_UNROLL
        for (int j = 0; j < kVectors; ++j) {
          const Vec value = load(pixel + j * kLanes, lanes);
          if constexpr (kMax) {
            totals[j] = max(totals[j], value);
          } else {
            sums[j] += value;
          }
        }
      }
      if constexpr (!kMax) {
        DGN_UNROLL
        for (int j = 0; j < kVectors; ++j) totals[j] += sums[j];
      }
    }
  }
  DGN_UNROLL
  for (int j = 0; j < kVectors; ++j) store(w.out + channel + j * kLanes, kMax ? totals[j] : totals[j] * w.scale, lanes);
}

template <bool kMax>
void pool_all(const PoolWindow& window) {
  for (PoolWindow w = window; w.pixels > 0; --w.pixels, w.in += w.pixel_stride, w.out += w.out_stride) {
    int64_t c = 0;
    for (; c + 4 * kLanes <= w.channels; c += 4 * kLanes) pool_channels<kMax, 4>(w, c, kLanes);
    for (; c + kLanes <= w.channels; c += kLanes) pool_channels<kMax, 1>(w, c, kLanes);
    if (c < w.channels) pool_channels<kMax, 1>(w, c, w.channels - c);
  }
}

// Transposes a block of four by four, which every instruction set shuffles well.
template <int kRows>
DGN_INLINE void transpose_block(const float* in, int64_t in_stride, float* out, int64_t out_stride) {
  using Four [[gnu::vector_size(16)]] = float;
  Four rows[4];
  DGN_UNROLL
  for (int i = 0; i < 4; ++i) __builtin_memcpy(&rows[i], in + i % kRows * in_stride, sizeof(Four));
  // Interleaving the top half with the bottom half twice is a transpose.
  DGN_UNROLL
  for (int round = 0; round < 2; ++round) {
    const Four was[4] = {rows[0], rows[1], rows[2], rows[3]};
    DGN_UNROLL
    for (int64_t i = 0; i < 2; ++i) {
      rows[2 * i] = Four{was[i][0], was[i + 2][0], was[i][1], was[i + 2][1]};
      rows[2 * i + 1] = Four{was[i][2], was[i + 2][2], was[i][3], was[i + 2][3]};
    }
  }
  DGN_UNROLL
  for (int i = 0; i < 4; ++i) __builtin_memcpy(out + i * out_stride, &rows[i], sizeof(Four));
}

#if defined(DGN_ISA_AVX512)
// Transposes a block of 16 by 16, by interleaving the top half with the bottom half four times.
DGN_INLINE void transpose_square(const float* in, int64_t in_stride, float* out, int64_t out_stride) {
  Vec rows[kLanes];
  DGN_UNROLL
  for (int i = 0; i < kLanes; ++i) rows[i] = load(in + i * in_stride);
  DGN_UNROLL
  for (int round = 0; round < 4; ++round) {
    Vec was[kLanes];
    DGN_UNROLL
    for (int i = 0; i < kLanes; ++i) was[i] = rows[i];
    DGN_UNROLL
    for (int64_t i = 0; i < kLanes / 2; ++i) {
      rows[2 * i] = __builtin_shufflevector(was[i], was[i + 8], 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
      rows[2 * i + 1] =
          __builtin_shufflevector(was[i], was[i + 8], 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
  }
  DGN_UNROLL
  for (int i = 0; i < kLanes; ++i) store(out + i * out_stride, rows[i]);
}
#endif

// Interleaves an image's three colour planes. The compiler vectorizes this loop well for each instruction set.
void interleave_planes(const float* __restrict in, int64_t in_stride, float* __restrict out, int64_t pixels) {
  for (int64_t i = 0; i < pixels; ++i) {
    DGN_UNROLL
    for (int64_t plane = 0; plane < 3; ++plane)
      __builtin_memcpy(out + 3 * i + plane, in + plane * in_stride + i, sizeof(float));
  }
}

}  // namespace

void pool(const PoolWindow& window) { window.max ? pool_all<true>(window) : pool_all<false>(window); }

// Magnitudes compare as their bit patterns do, and a NaN's pattern is above infinity's.
[[gnu::flatten]] void peaks(const float* in, int64_t runs, int64_t length, float* out) {
  const auto larger = [](Vec a, Vec b) {
    const Ints x = bits(a);
    const Ints y = bits(b);
    return from_bits(x > y ? x : y);
  };
  for (int64_t run = 0; run < runs; ++run, in += length) {
    Vec peak{};
    int64_t i = 0;
    for (; i + 4 * kLanes <= length; i += 4 * kLanes) {
      const auto at = [&](int64_t vector) { return abs(load(in + i + vector * kLanes)); };
      peak = larger(peak, larger(larger(at(0), at(1)), larger(at(2), at(3))));
    }
    for (; i < length; i += kLanes) peak = larger(peak, abs(load(in + i, length - i)));
    const float largest = across_lanes(peak, larger)[0];
    out[run] = largest < kInfinity ? largest : kInfinity;
  }
}

[[gnu::flatten]] void blend(const float* const* rows, const float* weights, int terms, float* out, int64_t count) {
  for_each_vector(count, [&](int64_t i, int64_t lanes) {
    Vec sum = load(rows[0] + i, lanes) * weights[0];
    for (int term = 1; term < terms; ++term) sum = mul_add(load(rows[term] + i, lanes), splat(weights[term]), sum);
    store(out + i, sum, lanes);
  });
}

void transpose(const float* in, int64_t in_stride, float* out, int64_t out_stride, int64_t rows, int64_t columns) {
  if (rows == 3 && out_stride == 3) return interleave_planes(in, in_stride, out, columns);
  // With two rows, each store writes two surplus floats, which the next store overwrites.
  for (; rows == 2 && out_stride == 2 && columns > 4; columns -= 4, in += 4, out += 8)
    transpose_block<2>(in, in_stride, out, 2);
#if defined(DGN_ISA_AVX512)
  if (rows >= kLanes && columns >= kLanes) {
    // The last squares overlap the previous ones.
    for (int64_t next_row = 0; next_row < rows; next_row += kLanes) {
      for (int64_t next_column = 0; next_column < columns; next_column += kLanes) {
        const int64_t r = smaller(next_row, rows - kLanes);
        const int64_t c = smaller(next_column, columns - kLanes);
        transpose_square(in + r * in_stride + c, in_stride, out + c * out_stride + r, out_stride);
      }
    }
    return;
  }
#endif
  // A band of 16 rows fills whole cache lines of the output.
  constexpr int64_t kBand = 16;
  const int64_t block_rows = rows / 4 * 4;
  const int64_t block_columns = columns / 4 * 4;
  for (int64_t band = 0; band < block_rows; band += kBand) {
    for (int64_t c = 0; c < block_columns; c += 4) {
      for (int64_t r = band; r < smaller(band + kBand, block_rows); r += 4) {
        transpose_block<4>(in + r * in_stride + c, in_stride, out + c * out_stride + r, out_stride);
      }
    }
  }
  for (int64_t r = 0; r < rows; ++r) {
    for (int64_t c = r < block_rows ? block_columns : 0; c < columns; ++c) {
      __builtin_memcpy(out + c * out_stride + r, in + r * in_stride + c, sizeof(float));
    }
  }
}

}  // namespace dragonet::cpu::DGN_ISA
