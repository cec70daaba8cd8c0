#include "base/extremes.h"

#include <array>
#include <cmath>

namespace dragonet {

Extremes extremes_of(const TensorView& tensor) {
  const int64_t count = tensor.type.elements();
  if (count == 0) return {};
  Extremes extremes{kInfinity, -kInfinity};
  bool has_nan = false;
  const auto add = [&](double value) {
    extremes = {std::min(extremes.low, value), std::max(extremes.high, value)};
    has_nan |= std::isnan(value);
  };
  // Every run scans its inputs, so float32 has independent lanes, which the compiler vectorizes.
  constexpr int64_t kLanes = 16;
  const int64_t in_lanes = tensor.type.dtype == DType::kFloat32 ? count / kLanes * kLanes : 0;
  if (in_lanes > 0) {
    std::array<float, kLanes> lows{};
    std::copy_n(tensor.as<float>(), kLanes, lows.begin());
    std::array<float, kLanes> highs = lows;
    std::array<int, kLanes> nans{};
    for (const float* block = tensor.as<float>(); block != tensor.as<float>() + in_lanes; block += kLanes) {
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        lows[lane] = block[lane] < lows[lane] ? block[lane] : lows[lane];
        highs[lane] = block[lane] > highs[lane] ? block[lane] : highs[lane];
        nans[lane] |= std::isnan(block[lane]) ? 1 : 0;
      }
    }
    for (int64_t lane = 0; lane < kLanes; ++lane) {
      add(lows[lane]);
      add(highs[lane]);
      has_nan |= nans[lane] != 0;
    }
  }
  for (int64_t i = in_lanes; i < count; ++i) add(tensor.get(i));
  return has_nan ? Extremes{NAN, NAN} : extremes;
}

}  // namespace dragonet
