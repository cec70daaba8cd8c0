// Interval arithmetic, with which an operator bounds its result.
#pragma once

#include <algorithm>
#include <cmath>
#include <span>

#include "base/dims.h"

namespace dragonet::ops {

struct Interval {
  double low, high;

  double magnitude() const { return std::max(-low, high); }
  bool is_finite() const { return std::isfinite(high - low); }
  bool contains(const Interval& inner) const { return low <= inner.low && inner.high <= high; }
};

// Holds one interval for each operand.
using Intervals = std::span<const Interval>;

inline constexpr Interval kEverything{-kInfinity, kInfinity};
inline constexpr Interval kNothing{kInfinity, -kInfinity};
inline constexpr Interval kNonNegative{0, kInfinity};
inline constexpr Interval kZeroToOne{0, 1};

// Returns the interval that holds just `value`. A NaN could stand for anything.
inline Interval point(double value) { return std::isnan(value) ? kEverything : Interval{value, value}; }
inline Interval around_zero(double magnitude) { return {-magnitude, magnitude}; }
inline Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }
// Returns `a` with both ends clamped to `limits`.
inline Interval clamped(Interval a, Interval limits) {
  const auto clamp = [&](double x) { return std::min(std::max(x, limits.low), limits.high); };
  return {clamp(a.low), clamp(a.high)};
}

inline Interval operator-(Interval a) { return {-a.high, -a.low}; }
inline Interval operator+(Interval a, Interval b) { return hull(point(a.low + b.low), point(a.high + b.high)); }
inline Interval operator*(Interval a, Interval b) {
  // An infinite end stands for large finite numbers, so zero times infinity is zero here.
  const auto times = [](double x, double y) { return point(x == 0 || y == 0 ? 0 : x * y); };
  return hull(hull(times(a.low, b.low), times(a.low, b.high)), hull(times(a.high, b.low), times(a.high, b.high)));
}
inline Interval operator/(Interval a, Interval b) {
  return b.contains(point(0)) ? kEverything : a * Interval{1 / b.high, 1 / b.low};
}

}  // namespace dragonet::ops
