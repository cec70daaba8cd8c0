#include "media/image/filters.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

namespace dragonet::image {
namespace {

// Leaves 8 bits of an int32 for the sample, and 2 for the sign and for overshoot.
constexpr int kWeightBits = 22;

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }

// Returns how far a filter reaches from its centre.
double support_of(Filter filter) {
  constexpr double kSupports[] = {0, 0.5, 1, 1, 2, 3, 2.5, 4.5};
  return kSupports[static_cast<size_t>(filter)];
}

double response(Filter filter, double offset) {
  const double x = std::abs(offset);
  if (filter == Filter::kBox) return offset > -0.5 && offset <= 0.5 ? 1 : 0;
  if (x >= support_of(filter)) return 0;
  switch (filter) {
    // Pillow has these two constants in fp32.
    case Filter::kHamming: return x == 0 ? 1 : sinc(x) * (0.54F + 0.46F * std::cos(x * std::numbers::pi));
    case Filter::kBicubic: return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * -0.5;
    case Filter::kLanczos: return sinc(x) * sinc(x / 3);
    case Filter::kMks2013:
      if (x < 0.5) return 17.0 / 16 - 7.0 / 4 * x * x;
      return x < 1.5 ? (1 - x) * (7.0 / 4 - x) : (x - 2.5) * (x - 2.5) / -8;
    case Filter::kMks2021:
      if (x < 0.5) return 577.0 / 576 - 239.0 / 144 * x * x;
      if (x < 1.5) return 35.0 / 36 * (x - 1) * (x - 239.0 / 140);
      if (x < 2.5) return (x - 2) * (65.0 / 24 - x) / 6;
      return x < 3.5 ? (x - 3) * (x - 3.75) / 36 : (x - 4.5) * (x - 4.5) / -288;
    default: return 1 - x;
  }
}

// A filter, widened by the factor by which the axis shrinks.
class Kernel {
 public:
  Kernel(Filter filter, int64_t from, int64_t to)
      : filter_(filter),
        inputs_(from),
        scale_(static_cast<double>(from) / static_cast<double>(to)),
        widening_(std::max(scale_, 1.0)),
        support_(support_of(filter) * widening_) {}

  int64_t most_taps() const { return std::min(static_cast<int64_t>(std::ceil(support_)) * 2 + 1, inputs_); }

  // Fills `weights` so that they add up to 1, and returns the inputs that they belong to.
  Range weigh(int64_t output, double* weights) const {
    const double centre = (static_cast<double>(output) + 0.5) * scale_;
    const auto nearest = [](double place) { return static_cast<int64_t>(std::floor(place + 0.5)); };
    const int64_t first = std::max<int64_t>(nearest(centre - support_), 0);
    const int64_t count = std::min(std::min(nearest(centre + support_), inputs_) - first, most_taps());
    for (int64_t i = 0; i < count; ++i)
      weights[i] = response(filter_, (static_cast<double>(first + i) - centre + 0.5) * (1 / widening_));
    const double total = std::accumulate(weights, weights + count, 0.0);
    for (int64_t i = 0; i < count && total != 0; ++i) weights[i] /= total;
    return {first, first + count};
  }

 private:
  Filter filter_;
  int64_t inputs_;
  double scale_, widening_, support_;
};

// torchvision uses the most fractional bits that keep the axis's largest weight within an int16.
int bits_for_int16(const Kernel& kernel, int64_t outputs, double* weights) {
  double largest = 0;
  for (int64_t output = 0; output < outputs; ++output) {
    const int64_t count = kernel.weigh(output, weights).size();
    for (int64_t i = 0; i < count; ++i) largest = std::max(largest, weights[i]);
  }
  int bits = 0;
  while (bits < kWeightBits && 0.5 + std::ldexp(largest, bits + 1) < 32768) ++bits;
  return bits;
}

}  // namespace

std::span<const std::string_view> names_of(Filter /*tag*/) {
  static constexpr std::string_view kNames[] = {"nearest", "box",     "bilinear", "hamming",
                                                "bicubic", "lanczos", "mks2013",  "mks2021"};
  return kNames;
}

std::span<const std::string_view> names_of(Rounding /*tag*/) {
  static constexpr std::string_view kNames[] = {"pillow", "torchvision"};
  return kNames;
}

// If an output falls exactly between two inputs, floating-point error decides, so each library's arithmetic is copied.
void Weights::pick_nearest(int64_t from, int64_t to, Range outputs, Rounding rounding) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  double summed = scale / 2;
  for (int64_t output = 0; output < outputs.end; ++output, summed += scale) {
    if (output < outputs.begin) continue;
    const auto multiplied = static_cast<float>((static_cast<double>(output) + 0.5) * static_cast<float>(scale));
    const auto input = static_cast<int64_t>(rounding == Rounding::kPillow ? summed : multiplied);
    std::ranges::copy(std::array{static_cast<int32_t>(std::min(input, from - 1)), 1, 1}, row(output - outputs.begin));
  }
}

Result<Weights> Weights::of(int64_t from, int64_t to, Range outputs, Resampling resampling,
                            const MemoryBudget& memory) {
  const bool copies = from == to || resampling.filter == Filter::kNearest;
  const Kernel kernel(resampling.filter, from, to);
  Weights own;
  own.outputs_ = outputs.size();
  own.row_size_ = 2 + (copies ? 1 : kernel.most_taps());
  DGN_LET(own.table_, memory.allocate(own.outputs_ * own.row_size_ * int64_t{sizeof(int32_t)}));
  if (copies) {
    own.pick_nearest(from, to, outputs, resampling.rounding);
    return own;
  }
  DGN_LET(const Buffer scratch, memory.allocate(kernel.most_taps() * int64_t{sizeof(double)}));
  auto* weights = scratch.as<double>();
  own.bits_ = resampling.rounding == Rounding::kPillow ? kWeightBits : bits_for_int16(kernel, to, weights);
  const double one = std::ldexp(1, own.bits_);
  for (int64_t output = 0; output < own.outputs_; ++output) {
    const Range inputs = kernel.weigh(outputs.begin + output, weights);
    int32_t* row = own.row(output);
    row[0] = static_cast<int32_t>(inputs.begin);
    row[1] = static_cast<int32_t>(inputs.size());
    for (int64_t i = 0; i < inputs.size(); ++i)
      row[2 + i] = static_cast<int32_t>(weights[i] * one + (weights[i] < 0 ? -0.5 : 0.5));
  }
  return own;
}

}  // namespace dragonet::image
