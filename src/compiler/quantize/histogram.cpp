#include "compiler/quantize/histogram.h"

#include <bit>
#include <cmath>
#include <limits>
#include <numeric>

#include "compiler/graph/value_ranges.h"

namespace dragonet::quantize {
namespace {

// A bin is given by a float's exponent, from 2^-32 to 2^32, and the first five bits of its fraction. The bins for
// negative numbers come after those for positive ones.
constexpr int kDroppedBits = 18;
constexpr int32_t kFirstBin = (127 - 32) << 5;
constexpr int32_t kBinsPerSign = 64 << 5;

double centre_of(int32_t bin) {
  return std::bit_cast<float>(((kFirstBin + bin) << kDroppedBits) + (1 << (kDroppedBits - 1)));
}

struct Cut {
  double at, error;
};

// Returns candidates for one end of the range, each with the squared error of clipping there.
std::vector<Cut> cuts_of(std::span<const uint64_t> counts, double extreme, double limit, double stretch) {
  constexpr int kCuts = 48;
  constexpr double kShrink = 0.95;
  const double end = std::min(extreme * stretch, limit);
  std::vector<Cut> cuts;
  for (double next = end; cuts.empty() || (next > 0 && cuts.size() < kCuts);) {
    const double at = std::exchange(next, next * kShrink);
    double error = 0;
    for (int32_t bin = kBinsPerSign - 1; bin >= 0; --bin) {
      if (counts[bin] == 0) continue;
      const double excess = std::min(centre_of(bin) * stretch, end) - at;
      if (excess <= 0) break;
      error += static_cast<double>(counts[bin]) * excess * excess;
    }
    cuts.push_back({at, error});
  }
  return cuts;
}

}  // namespace

void Histogram::add(std::span<const float> values, bool may_mask) {
  counts_.resize(size_t{2} * kBinsPerSign);
  const float limit = may_mask ? kMaskMagnitude : 0x1p32F;
  float low = low_;
  float high = high_;
  for (const float value : values) {
    if (!(std::fabs(value) < limit)) [[unlikely]] {
      saw_mask_ |= may_mask && value < 0;
      is_finite_ &= may_mask && value < 0;
      continue;
    }
    low = std::min(low, value);
    high = std::max(high, value);
    const auto bits = std::bit_cast<int32_t>(value);
    ++counts_[std::max(((bits & INT32_MAX) >> kDroppedBits) - kFirstBin, 0) + ((bits >> 31) & kBinsPerSign)];
  }
  low_ = low;
  high_ = high;
}

double Histogram::count() const { return std::accumulate(counts_.begin(), counts_.end(), 0.0); }

double Histogram::magnitude_above(double share) const {
  int32_t bin = 0;
  for (double left = share * count(); bin + 1 < kBinsPerSign; ++bin) {
    left -= static_cast<double>(counts_[bin] + counts_[kBinsPerSign + bin]);
    if (left < 0) break;
  }
  return centre_of(bin);
}

ops::Interval Histogram::best_range(const ops::Interval& useful, double stretch) const {
  const std::span<const uint64_t> all(counts_);
  const auto above = cuts_of(all.first(kBinsPerSign), high_, std::max(useful.high, 0.0), stretch);
  const auto below = cuts_of(all.last(kBinsPerSign), -low_, std::max(-useful.low, 0.0), stretch);
  // Zero is represented exactly, and so adds no error.
  const double rounded = count() - static_cast<double>(counts_[0] + counts_[kBinsPerSign]);
  ops::Interval best{};
  double least = std::numeric_limits<double>::infinity();
  for (const Cut& top : above) {
    for (const Cut& bottom : below) {
      const double scale = (top.at + bottom.at) / 255;
      const double error = top.error + bottom.error + rounded * scale * scale / 12;
      if (error >= least) continue;
      least = error;
      best = {-bottom.at, top.at};
    }
  }
  return best;
}

}  // namespace dragonet::quantize
