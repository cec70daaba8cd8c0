#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::avx2 {
void depthwise(const DepthwiseRow& row);
}

namespace dragonet::cpu::DGN_ISA {
namespace {

// Computes up to kPixels neighbouring outputs, from `x` on. A kernel row is taken kTaps at a time, and each input under
// those taps is loaded once for all the outputs that use it. kTaps = 1 handles any width, stride and dilation.
template <int kTaps, int kStride, int kPixels>
void pixels(const DepthwiseRow& row, int64_t x) {
  const DepthwiseRow r = row;  // The compiler knows that no store changes a local copy.
  constexpr int kSpan = (kPixels - 1) * kStride + kTaps;
  const int64_t channels = r.channels;
  const int64_t count = smaller(kPixels, r.out_width - x);
  const int64_t chunks = kTaps == 1 ? r.kernel_width : 1;
  const int64_t spacing = kTaps == 1 ? r.stride : 1;
  const int64_t origin = x * r.stride - r.padding;
  uint32_t inside[kTaps == 1 ? kMaxDepthwiseWidth : 1];  // Has a bit for each input that is not padding.
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t first = origin + chunk * r.dilation;
    const bool whole = first >= 0 && first + (kSpan - 1) * spacing < r.in_width;
    inside[chunk] = whole ? ~0U : 0;
    for (int i = 0; i < kSpan && !whole; ++i) {
      inside[chunk] |= (first + i * spacing >= 0 && first + i * spacing < r.in_width ? 1U : 0U) << i;
    }
  }

  const Clamp clamp = r.clamp;
  const int64_t stride = spacing * channels;
  for (int64_t next = 0; next < channels; next += kLanes) {
    // If the channels do not fill the last vector, it overlaps the previous one.
    const int64_t c = smaller(next, channels - kLanes);
    Vec sums[kPixels];
    DGN_UNROLL
    for (Vec& sum : sums) sum = load(r.bias + c);
    const float* weights = r.weights + c;
    for (int64_t y = 0; y < r.kernel_rows; ++y) {
      for (int64_t chunk = 0; chunk < chunks; ++chunk) {
        Vec taps[kTaps];
        DGN_UNROLL
        for (Vec& tap : taps) {
          tap = load(weights);
          weights += channels;
        }
        const uint32_t mask = opaque(inside[chunk]);
        int64_t at = y * r.in_row_stride + (origin + chunk * r.dilation) * channels + c;
        DGN_UNROLL
        for (int i = 0; i < kSpan; ++i, at = opaque(at + stride)) {
          if ((mask & (1U << i)) == 0) [[unlikely]]
            continue;
          const Vec value = load(r.in + at);
          DGN_UNROLL
          for (int p = 0; p < kPixels; ++p) {
            const int tap = i - p * kStride;
            if (tap >= 0 && tap < kTaps) sums[p] = mul_add(value, taps[tap], sums[p]);
          }
        }
      }
    }
    float* out = r.out + x * channels + c;
    DGN_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      if (p >= count) break;
      store(out, clamped(sums[p], clamp));
      out = opaque(out + channels);
    }
  }
}

// Eight accumulators hide the latency of two multiply-add units. With seven taps and an input they fill AVX2's
// registers.
template <int kTaps, int kStride>
void whole_row(const DepthwiseRow& r) {
  int64_t x = 0;
  for (; r.out_width - x > 4; x += 8) pixels<kTaps, kStride, 8>(r, x);
  if (x < r.out_width) pixels<kTaps, kStride, 4>(r, x);
}

#if defined(DGN_ISA_NEON)
// NEON has enough registers for two vectors of channels at once, which then share their loads and pointers.
struct Channels {
  Vec low, high;
};
using DGN_ISA::clamped;
using DGN_ISA::mul_add;
DGN_INLINE Channels mul_add(Channels a, Channels b, Channels c) {
  return {mul_add(a.low, b.low, c.low), mul_add(a.high, b.high, c.high)};
}
DGN_INLINE Channels clamped(Channels v, Clamp clamp) { return {clamped(v.low, clamp), clamped(v.high, clamp)}; }
#else
using Channels = Vec;
#endif
constexpr int64_t kChannels = sizeof(Channels) / sizeof(float);

// A kernel that is three wide and at most three high fits in the registers. It slides along the row, so each input is
// loaded once.
template <int kRows, int kStride>
void slide(const DepthwiseRow& row) {
  const DepthwiseRow r = row;
  const int64_t channels = r.channels;
  // For the outputs from `first` up to `last`, the new input columns lie inside the image.
  const int64_t first =
      smaller((r.padding - 3 + kStride > 0 ? r.padding - 3 + 2 * kStride - 1 : 0) / kStride, r.out_width);
  const int64_t last = smaller((r.in_width + r.padding - 3 + kStride) / kStride, r.out_width);
  for (int64_t next = 0; next < channels; next += kChannels) {
    const int64_t c = smaller(next, channels - kChannels);
    Channels taps[kRows][3];
    DGN_UNROLL
    for (int i = 0; i < 3 * kRows; ++i) taps[i / 3][i % 3] = read<Channels>(r.weights + i * channels + c);
    // The bias is reloaded for each output. That takes no longer than a register copy, and saves NEON two registers.
    const auto bias = [own = r.bias + c] { return read<Channels>(kLanes == 4 ? opaque(own) : own); };
    // Adds the next input column to `sums`. The first accumulator uses tap kTap, and each later one the tap kStride
    // earlier.
    int64_t at = c - r.padding * channels;
    const auto add_column = [&]<int kTap>(bool is_inside, auto&... sums) __attribute__((always_inline)) {
      DGN_UNROLL
      for (int y = 0; y < kRows; ++y) {
        if (!is_inside) break;
        const Channels value = read<Channels>(r.in + y * r.in_row_stride + at);
        int tap = kTap + kStride;
        ((sums = mul_add(value, taps[y][tap -= kStride], sums)), ...);
      }
      at += channels;
    };
    const auto has = [&](int64_t column) { return column >= r.padding && column - r.padding < r.in_width; };
    Channels older = bias();
    Channels newer = bias();
    add_column.template operator()<0>(has(0), older);
    if constexpr (kStride == 1) add_column.template operator()<1>(has(1), older, newer);
    float* out = r.out + c;
    const auto finish = [&](bool has_middle, bool has_last) __attribute__((always_inline)) {
      Channels done = older;
      older = newer;
      if constexpr (kStride == 1) {
        add_column.template operator()<2>(has_last, done, older, newer = bias());
      } else {
        add_column.template operator()<1>(has_middle, done);
        add_column.template operator()<2>(has_last, done, older);
      }
      write(out, clamped(done, r.clamp));
      out += channels;
    };
    int64_t x = 0;
    for (; x < first; ++x) finish(has(x * kStride + 1), has(x * kStride + 2));
    for (; x < last; ++x) finish(true, true);
    for (; x < r.out_width; ++x) finish(has(x * kStride + 1), has(x * kStride + 2));
  }
}

}  // namespace

void depthwise(const DepthwiseRow& r) {
#if defined(DGN_ISA_AVX512)
  if (r.channels < kLanes) return avx2::depthwise(r);
#endif
  const auto is = [&](int64_t width, int64_t stride) {
    return r.kernel_width == width && r.stride == stride && r.dilation == 1;
  };
  if (is(3, 1) && r.kernel_rows == 3) return slide<3, 1>(r);
  if (is(3, 1) && r.kernel_rows == 2) return slide<2, 1>(r);
  if (is(3, 2) && r.kernel_rows == 3) return slide<3, 2>(r);
  if (is(3, 2) && r.kernel_rows == 2) return slide<2, 2>(r);
  if (is(5, 1)) return whole_row<5, 1>(r);
  if (is(5, 2)) return whole_row<5, 2>(r);
  if (is(7, 1)) return whole_row<7, 1>(r);
  whole_row<1, 1>(r);
}

}  // namespace dragonet::cpu::DGN_ISA
