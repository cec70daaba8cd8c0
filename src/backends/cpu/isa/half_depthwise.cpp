// Depthwise convolution in fp16.
#include "backends/cpu/isa/half_vector.h"

#if defined(DGN_HAS_FP16)

namespace dragonet::cpu::DGN_ISA {
namespace {

// The kernel slides along the row, so each input is loaded once. Each step loads kStride columns, adds them to every
// accumulator whose window contains them, and stores the oldest accumulator.
template <int kSize, int kStride>
void slide(const HalfDepthwiseRow& row) {
  const HalfDepthwiseRow r = row;  // The compiler knows that no store changes a local copy.
  constexpr int kSums = (kSize + kStride - 1) / kStride;
  const int64_t steps = r.out_width + kSums - 1;
  // The steps from `first` up to `last` produce an output, and read no padding.
  const int64_t inside = (r.padding + kStride - 1) / kStride;
  const int64_t first = smaller(inside > kSums - 1 ? inside : kSums - 1, steps);
  const int64_t last = smaller((r.in_width + r.padding) / kStride, steps);
  const HalfVec low = splat_half(r.clamp.low);
  const HalfVec high = splat_half(r.clamp.high);
  const uint16_t* weights = r.weights;
  for (int64_t next = 0; next < r.channels; next += kHalfLanes, weights += kSize * kSize * kHalfLanes) {
    const int64_t c = smaller(next, r.channels - kHalfLanes);
    HalfVec taps[kSize * kSize];
    DGN_UNROLL
    for (int i = 0; i < kSize * kSize; ++i) taps[i] = load_half(weights + i * kHalfLanes);
    const HalfVec bias = load_half(r.bias + c);
    HalfVec sums[kSums];
    DGN_UNROLL
    for (HalfVec& sum : sums) sum = bias;
    // This is in bytes, as Arm adds a register to an address unscaled.
    int64_t at = 2 * (c - r.padding * r.channels);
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
          const HalfVec value = from_half_bits(read<HalfBits>(reinterpret_cast<const char*>(r.rows[y]) + at));
          DGN_UNROLL
          for (int j = 0; j * kStride + s < kSize; ++j)
            sums[j] = plus_times(sums[j], value, taps[y * kSize + j * kStride + s]);
        }
      }
      if (!is_inside && number < kSums - 1) return;
      write(out, bits_of(between(sums[kSums - 1], low, high)));
      out += r.out_stride;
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
