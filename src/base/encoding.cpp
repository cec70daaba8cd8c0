#include "base/encoding.h"

#include <algorithm>
#include <cmath>

namespace dragonet {
namespace {

// With this floor, multiplying or dividing a few scales still gives a normal float.
constexpr double kSmallestScale = 1e-12;

}  // namespace

Encoding Encoding::spanning(double low, double high, int64_t bits) {
  Encoding encoding{bits};
  const auto last = static_cast<double>(encoding.max_quantized());
  low = std::min(low, 0.0);
  high = std::max(high, 0.0);
  if (!std::isfinite(high - low)) return {bits, NAN, 0};
  if (high == low) high = 1;
  // The zero point must be an integer, so one end of the range lies a little further out than was asked.
  const double below =
      std::clamp(std::round(-low / (high - low) * last), low < 0 ? 1.0 : 0.0, last - (high > 0 ? 1 : 0));
  const double scale = std::max({low < 0 ? -low / below : 0, high > 0 ? high / (last - below) : 0, kSmallestScale});
  return {bits, static_cast<float>(scale), static_cast<int64_t>(below)};
}

Status Encoding::validate() const {
  DGN_REQUIRE((bits == 8 || bits == 16) && scale > 1e-30 && scale < 1e30 && zero >= 0 && zero <= max_quantized(),
              "the scale ", scale, " and zero point ", zero, " are not a valid quantization to ", bits, " bits");
  return {};
}

}  // namespace dragonet
