// Pooling of codes.
#include "backends/cpu/isa/loops.h"
#include "backends/cpu/isa/stored_codes.h"

namespace dragonet::cpu::DGN_ISA {
namespace {

DGN_INLINE void for_each_tap(const CodePoolWindow& w, const StoredCode* corner, auto visit) {
  for (int64_t y = 0; y < w.rows; ++y) {
    for (int64_t x = 0; x < w.columns; ++x) visit(corner + y * w.row_step + x * w.column_step);
  }
}

[[gnu::flatten]] void pool_largest(const CodePoolWindow& given) {
  const CodePoolWindow w = given;  // A copy, which the stores cannot be thought to change.
  for (int64_t pixel = 0; pixel < w.pixels; ++pixel) {
    const auto run = [&](int64_t channel, int64_t count) {
      CodeVector largest = CodeVector{} + static_cast<StoredCode>(kStoredCodeOffset);
      for_each_tap(w, static_cast<StoredCode*>(w.in.data) + pixel * w.in.stride + channel, [&](const StoredCode* tap) {
        const CodeVector codes = load_codes(tap, count);
        largest = codes > largest ? codes : largest;
      });
      store_codes(static_cast<StoredCode*>(w.out.data) + pixel * w.out.stride + channel, largest, count);
    };
    int64_t channel = 0;
    for (; channel + kCodeLanes <= w.channels; channel += kCodeLanes) run(channel, kCodeLanes);
    // The last vector overlaps the one before, if there is one.
    if (channel < w.channels) channel > 0 ? run(w.channels - kCodeLanes, kCodeLanes) : run(0, w.channels);
  }
}

template <class Writer>
[[gnu::flatten]] void pool_average(const CodePoolWindow& given) {
  const CodePoolWindow w = given;
  const Writer writer(w.out, {});
  const float factor = w.in.scale / w.divisor * writer.factor();
  const Ints start = Ints{} - static_cast<int32_t>(w.rows * w.columns) * (w.in.zero + kStoredCodeOffset);
  for (int64_t pixel = 0; pixel < w.pixels; ++pixel) {
    const auto run = [&]<int kVectors>(int64_t channel, int64_t lanes) {
      Ints sums[kVectors];
      DGN_UNROLL
      for (Ints& sum : sums) sum = start;
      for_each_tap(w, static_cast<StoredCode*>(w.in.data) + pixel * w.in.stride + channel, [&](const StoredCode* tap) {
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

void pool_codes(const CodePoolWindow& window) {
  if (window.max) return pool_largest(window);
  window.out.scale != 0 ? pool_average<CodeWriter>(window) : pool_average<FloatWriter>(window);
}

}  // namespace dragonet::cpu::DGN_ISA
