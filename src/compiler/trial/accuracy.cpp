#include "compiler/trial/accuracy.h"

#include <cmath>

#include "base/half.h"

namespace dragonet {
namespace {

constexpr double kHugeMask = 4096;

Agreement compare_integers(const TensorView& expected, const TensorView& actual) {
  const int64_t count = expected.type.elements();
  double differing = 0;
  for (int64_t i = 0; i < count; ++i) differing += expected.get_integer(i) != actual.get_integer(i) ? 1 : 0;
  if (differing == 0) return {kInfinity, 0};
  return {-20 * std::log10(differing / static_cast<double>(count)), kInfinity};
}

// Handles the common case, which needs neither long doubles nor a test of each element. Returns nothing if any element
// is huge or not finite.
std::optional<Agreement> compare_ordinary_floats(const TensorView& expected, const TensorView& actual) {
  double signal = 0;
  double noise = 0;
  float largest = 0;
  float magnitude = 0;
  for (int64_t i = 0, count = expected.type.elements(); i < count; ++i) {
    const float want = expected.as<float>()[i];
    const float error = want - actual.as<float>()[i];
    signal += static_cast<double>(want) * want;
    noise += static_cast<double>(error) * error;
    largest = std::max(largest, std::fabs(error));
    magnitude = std::max(magnitude, std::fabs(want));
  }
  if (!std::isfinite(noise) || magnitude >= kHugeMask) return std::nullopt;
  return Agreement{noise == 0 ? kInfinity : 10 * std::log10(signal / noise), largest};
}

}  // namespace

Agreement compare(const TensorView& expected, const TensorView& actual, bool is_mask) {
  if (expected.type != actual.type) return {-kInfinity, kInfinity};
  if (!is_float(expected.type.dtype)) return compare_integers(expected, actual);
  if (expected.type.dtype == DType::kFloat32) {
    if (const auto agreement = compare_ordinary_floats(expected, actual)) return *agreement;
  }
  long double signal = 0;  // The square of a large double would overflow a double.
  long double noise = 0;
  double largest = 0;
  for (int64_t i = 0, count = expected.type.elements(); i < count; ++i) {
    const double want = expected.get(i);
    const double got = actual.get(i);
    if (is_mask && std::fabs(want) >= kHalfMax && got * std::copysign(1, want) >= kHugeMask) continue;
    if (!std::isfinite(want) || !std::isfinite(got)) {
      if (want == got || (std::isnan(want) && std::isnan(got))) continue;
      return {-kInfinity, kInfinity};
    }
    const long double error = want - got;
    signal += static_cast<long double>(want) * want;
    noise += error * error;
    largest = std::max(largest, std::fabs(want - got));
  }
  return {noise == 0 ? kInfinity : static_cast<double>(10 * std::log10(signal / noise)), largest};
}

double power_of(const TensorView& tensor) {
  // Index 0 is for the elements under kLeastFill, and index 1 for the others.
  std::array<double, 2> counts{};
  std::array<double, 2> squares{};
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) {
    const double value = tensor.get(i);
    if (!std::isfinite(value)) continue;
    const size_t side = std::fabs(value) < kLeastFill ? 0 : 1;
    counts[side] += 1;
    squares[side] += value * value;
  }
  if (squares[0] > 0 && squares[0] < counts[0] * kMostBesideFills * kMostBesideFills) return squares[0] / counts[0];
  return (squares[0] + squares[1]) / std::max(counts[0] + counts[1], 1.0);
}

std::string overflow_reason(double peak) { return cat("its values reach ", peak, ", and fp16 ends at 65504"); }

std::optional<std::string> outside_fp16_range(const TensorView& tensor) {
  if (!is_float(tensor.type.dtype)) return std::nullopt;
  double largest = 0;
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) {
    const double magnitude = std::fabs(tensor.get(i));
    if (std::isnan(magnitude)) return kNanReason;
    largest = std::max(largest, magnitude);
  }
  constexpr double kSmallestNormal = 0x1p-14;
  if (largest > kHalfMax) return overflow_reason(largest);
  if (largest > 0 && largest < kSmallestNormal) return cat("its values stay under ", largest, ", too small for fp16");
  return std::nullopt;
}

std::string describe_decibels(double decibels) {
  return std::isfinite(decibels) ? cat(static_cast<int64_t>(std::floor(decibels)), " dB") : "no agreement at all";
}

}  // namespace dragonet
