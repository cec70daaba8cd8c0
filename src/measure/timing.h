#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

namespace dragonet::measure {

// Measures the time since its construction.
class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// Interpolates linearly, as `numpy.quantile` does. `share` is from 0 to 1. It sorts `values`, which must not be empty.
inline double quantile(std::vector<double>& values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - static_cast<double>(below));
}

}  // namespace dragonet::measure
