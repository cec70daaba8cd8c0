// Collects the distribution of a tensor during calibration, and finds the clipping range with the least squared error.
#pragma once

#include <span>
#include <vector>

#include "ops/unary.h"

namespace dragonet::quantize {

// The bins are logarithmic and about 3% wide, so no range has to be known beforehand.
class Histogram {
 public:
  // With `may_mask`, a mask's huge negative values set saw_mask() and are not counted.
  void add(std::span<const float> values, bool may_mask);

  bool is_empty() const { return counts_.empty(); }
  bool saw_mask() const { return saw_mask_; }
  bool is_finite() const { return is_finite_; }
  // Returns the observed range, widened to include 0.
  ops::Interval extremes() const { return {low_, high_}; }
  double count() const;
  // Returns the quantile of the magnitudes at `share`, which is between 0 and 1.
  double magnitude_above(double share) const;
  // Returns the range within `useful` that minimizes the squared error of 8-bit quantization, assuming that future
  // values are `stretch` times as large as those observed.
  ops::Interval best_range(const ops::Interval& useful, double stretch) const;

 private:
  std::vector<uint64_t> counts_;
  float low_ = 0, high_ = 0;
  bool saw_mask_ = false, is_finite_ = true;
};

}  // namespace dragonet::quantize
