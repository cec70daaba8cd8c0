// Pooling of quantized images.
#include "backends/cpu/isa/loops.h"
#include "backends/cpu/isa/quantized_bytes.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

DGN_INLINE void for_each_tap(const QuantizedPoolWindow& w, const QuantizedByte* corner, auto visit) {
  for (int64_t y = 0; y < w.rows; ++y) {
    for (int64_t x = 0; x < w.columns; ++x) visit(corner + y * w.row_stride + x * w.column_stride);
  }
}

[[gnu::flatten]] void pool_largest(const QuantizedPoolWindow& given) {
  const QuantizedPoolWindow w = given;  // The compiler knows that no store changes a local copy.
  for (int64_t pixel = 0; pixel < w.pixels; ++pixel) {
    const auto run = [&](int64_t channel, int64_t count) {
      ByteVector largest = ByteVector{} + static_cast<QuantizedByte>(kQuantizedByteOffset);
      for_each_tap(w, static_cast<QuantizedByte*>(w.in.data) + pixel * w.in.stride + channel,
                   [&](const QuantizedByte* tap) {
                     const ByteVector values = load_bytes(tap, count);
                     largest = values > largest ? values : largest;
                   });
      store_bytes(static_cast<QuantizedByte*>(w.out.data) + pixel * w.out.stride + channel, largest, count);
    };
    int64_t channel = 0;
    for (; channel + kByteLanes <= w.channels; channel += kByteLanes) run(channel, kByteLanes);
    // The last vector overlaps the previous one, if there is one.
    if (channel < w.channels) channel > 0 ? run(w.channels - kByteLanes, kByteLanes) : run(0, w.channels);
  }
}

template <class Writer>
[[gnu::flatten]] void pool_average(const QuantizedPoolWindow& given) {
  const QuantizedPoolWindow w = given;
  const Writer writer(w.out, {});
  const float factor = w.in.scale / w.divisor * writer.factor();
  const Ints start = Ints{} - static_cast<int32_t>(w.rows * w.columns) * (w.in.zero + kQuantizedByteOffset);
  for (int64_t pixel = 0; pixel < w.pixels; ++pixel) {
    const auto run = [&]<int kVectors>(int64_t channel, int64_t lanes) {
      Ints sums[kVectors];
      DGN_UNROLL
      for (Ints& sum : sums) sum = start;
      for_each_tap(w, static_cast<QuantizedByte*>(w.in.data) + pixel * w.in.stride + channel,
                   [&](const QuantizedByte* tap) {
                     DGN_UNROLL
                     for (int j = 0; j < kVectors; ++j) sums[j] += load_as_ints(tap + j * kLanes, lanes);
                   });
      Vec means[kVectors];
      DGN_UNROLL
      for (int j = 0; j < kVectors; ++j) means[j] = __builtin_convertvector(sums[j], Vec) * factor;
      writer.put(static_cast<typename Writer::Element*>(w.out.data) + pixel * w.out.stride + channel, means, lanes);
    };
    int64_t channel = 0;
    for (; channel + 4 * kLanes <= w.channels; channel += 4 * kLanes) run.template operator()<4>(channel, kLanes);
    for (; channel < w.channels; channel += kLanes) run.template operator()<1>(channel, w.channels - channel);
  }
}

}  // namespace

void pool_quantized(const QuantizedPoolWindow& window) {
  if (window.max) return pool_largest(window);
  window.out.scale != 0 ? pool_average<QuantizedWriter>(window) : pool_average<FloatWriter>(window);
}

}  // namespace dragonet::cpu::DGN_ISA
