#pragma once

#include <span>
#include <vector>

#include "ops/unary.h"

namespace dragonet::quantize {

// Counts numbers in bins that are 3% wide, so it needs no range beforehand.
class Histogram {
 public:
  // With `may_mask`, the numbers of a mask are noted and not counted.
  void add(std::span<const float> values, bool may_mask);

  bool is_empty() const { return counts_.empty(); }
  bool saw_mask() const { return saw_mask_; }
  bool is_finite() const { return is_finite_; }
  // They take in 0.
  ops::Interval extremes() const { return {low_, high_}; }
  double count() const;
  // The least magnitude that is above this share of the numbers'.
  double magnitude_above(double share) const;
  // The range inside `useful` whose 256 steps give the least squared error, for numbers `stretch` times as large.
  ops::Interval best_range(const ops::Interval& useful, double stretch) const;

 private:
  std::vector<uint64_t> counts_;
  float low_ = 0, high_ = 0;
  bool saw_mask_ = false, is_finite_ = true;
};

}  // namespace dragonet::quantize
