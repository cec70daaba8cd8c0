// Depthwise convolution in fp16.
#include "backends/cpu/isa/half_vector.h"

#if defined(DGN_HAS_HALVES)

namespace dragonet::cpu::DGN_ISA {
namespace {

// The kernel slides along the row, so each input is loaded once. A step takes kStride columns, adds them to every sum
// whose window they are in, and ends the oldest.
template <int kSize, int kStride>
void slide(const HalfDepthwiseRow& row) {
  const HalfDepthwiseRow r = row;  // A copy, which the stores cannot be thought to change.
  constexpr int kSums = (kSize + kStride - 1) / kStride;
  const int64_t steps = r.out_width + kSums - 1;
  // The steps from `first` up to `last` have a result, and read no padding.
  const int64_t inside = (r.padding + kStride - 1) / kStride;
  const int64_t first = smaller(inside > kSums - 1 ? inside : kSums - 1, steps);
  const int64_t last = smaller((r.in_width + r.padding) / kStride, steps);
  const Halves low = splat_halves(r.clamp.low);
  const Halves high = splat_halves(r.clamp.high);
  const uint16_t* weights = r.weights;
  for (int64_t next = 0; next < r.channels; next += kHalfLanes, weights += kSize * kSize * kHalfLanes) {
    const int64_t c = smaller(next, r.channels - kHalfLanes);
    Halves taps[kSize * kSize];
    DGN_UNROLL
    for (int i = 0; i < kSize * kSize; ++i) taps[i] = load_halves(weights + i * kHalfLanes);
    const Halves bias = load_halves(r.bias + c);
    Halves sums[kSums];
    DGN_UNROLL
    for (Halves& sum : sums) sum = bias;
    int64_t at = 2 * (c - r.padding * r.channels);  // In bytes, as Arm adds a register to an address unscaled.
    uint16_t* out = r.out + c;
    const auto step = [&](int64_t number, bool is_inside) __attribute__((always_inline)) {
      DGN_UNROLL
      for (int j = kSums - 1; j >= 0; --j) sums[j] = j > 0 ? sums[j - 1] : bias;
      DGN_UNROLL
      for (int s = 0; s < kStride; ++s, at = opaque(at + 2 * r.channels)) {
        if (!is_inside && static_cast<uint64_t>(number * kStride + s - r.padding) >= static_cast<uint64_t>(r.in_width))
          continue;
        DGN_UNROLL
        for (int y = 0; y < kSize; ++y) {
          const Halves value = halves_of(read<HalfBits>(reinterpret_cast<const char*>(r.rows[y]) + at));
          DGN_UNROLL
          for (int j = 0; j * kStride + s < kSize; ++j)
            sums[j] = plus_product(sums[j], value, taps[y * kSize + j * kStride + s]);
        }
      }
      if (!is_inside && number < kSums - 1) return;
      write(out, bits_of(between(sums[kSums - 1], low, high)));
      out += r.out_step;
    };
    int64_t number = 0;
    for (; number < first; ++number) step(number, false);
    for (; number < last; ++number) step(number, true);
    for (; number < steps; ++number) step(number, false);
  }
}

}  // namespace

void half_depthwise(const HalfDepthwiseRow& r) {
  if (r.size == 3) return r.stride == 1 ? slide<3, 1>(r) : slide<3, 2>(r);
  if (r.size == 5) return r.stride == 1 ? slide<5, 1>(r) : slide<5, 2>(r);
  r.stride == 1 ? slide<7, 1>(r) : slide<7, 2>(r);
}

}  // namespace dragonet::cpu::DGN_ISA

#endif
