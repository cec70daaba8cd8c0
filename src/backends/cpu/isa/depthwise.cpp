#include "backends/cpu/isa/loops.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

// Computes up to kPixels neighbouring outputs from `x`. A kernel row is taken kTaps at a time, and each input under
// those taps is loaded once for all the outputs that use it. kTaps = 1 serves any width, stride and dilation.
template <int kTaps, int kStride, int kPixels>
void pixels(const DepthwiseRow& r, int64_t x) {
  constexpr int kSpan = (kPixels - 1) * kStride + kTaps;
  const int64_t channels = r.channels;
  const int64_t count = smaller(kPixels, r.out_width - x);
  const int64_t chunks = kTaps == 1 ? r.kernel_width : 1;
  const int64_t spacing = kTaps == 1 ? r.stride : 1;
  const int64_t origin = x * r.stride - r.padding;
  uint32_t inside[kTaps == 1 ? kMaxDepthwiseWidth : 1];  // A bit for each input of the span that is not padding.
  for (int64_t chunk = 0; chunk < chunks; ++chunk) {
    const int64_t first = origin + chunk * r.dilation;
    const bool whole = first >= 0 && first + (kSpan - 1) * spacing < r.in_width;
    inside[chunk] = whole ? ~0U : 0;
    for (int i = 0; i < kSpan && !whole; ++i) {
      inside[chunk] |= (first + i * spacing >= 0 && first + i * spacing < r.in_width ? 1U : 0U) << i;
    }
  }

  const Clamp clamp = r.clamp;
  const int64_t step = spacing * channels;
  for (int64_t next = 0; next < channels; next += kLanes) {
    // The last vector overlaps the one before, if the channels do not divide.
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
        const uint32_t mask = inside[chunk];
        int64_t at = y * r.in_row_step + (origin + chunk * r.dilation) * channels + c;
        DGN_UNROLL
        for (int i = 0; i < kSpan; ++i, at += step) {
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
    float* const out = r.out + x * channels + c;
    DGN_UNROLL
    for (int p = 0; p < kPixels; ++p) {
      if (p < count) store(out + p * channels, clamped(sums[p], clamp));
    }
  }
}

// Eight sums hide the latency of two multiply-add units, and with seven taps and an input fill AVX2's registers.
template <int kTaps, int kStride>
void whole_row(const DepthwiseRow& r) {
  int64_t x = 0;
  for (; r.out_width - x > 4; x += 8) pixels<kTaps, kStride, 8>(r, x);
  if (x < r.out_width) pixels<kTaps, kStride, 4>(r, x);
}

}  // namespace

void depthwise(const DepthwiseRow& r) {
  const auto is = [&](int64_t width, int64_t stride) {
    return r.kernel_width == width && r.stride == stride && r.dilation == 1;
  };
  if (is(3, 1)) return whole_row<3, 1>(r);
  if (is(3, 2)) return whole_row<3, 2>(r);
  if (is(5, 1)) return whole_row<5, 1>(r);
  if (is(5, 2)) return whole_row<5, 2>(r);
  if (is(7, 1)) return whole_row<7, 1>(r);
  whole_row<1, 1>(r);
}

}  // namespace dragonet::cpu::DGN_ISA
