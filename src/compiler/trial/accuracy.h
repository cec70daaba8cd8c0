// Compares tensors. Throughout the compiler, "decibels" means the signal-to-noise ratio (SQNR) of a result.
#pragma once

#include <optional>
#include <string>

#include "base/tensor.h"

namespace dragonet {

struct Agreement {
  // The signal-to-noise ratio. It is infinite for equal tensors, and minus infinity if a NaN or an infinity differs.
  // Integers are mostly indices such as an argmax, so for them it is -20 log10 of the fraction that differ.
  double decibels;
  double largest_error;
};

// With `is_mask`, any two huge values of the same sign count as equal.
Agreement compare(const TensorView& expected, const TensorView& actual, bool is_mask = false);

// A fill is the huge number, -10000 or beyond, that a model writes into masked elements. Magnitudes from kLeastFill on
// count as fills if the other elements' root mean square is under kMostBesideFills. A tensor that is simply large does
// not meet that condition.
inline constexpr double kLeastFill = 5000;
inline constexpr double kMostBesideFills = kLeastFill / 16;

// Returns the mean square, ignoring infinities, NaN and fills.
double power_of(const TensorView& tensor);

// These give the reasons for which a node leaves the accelerator when it meets a NaN, or a magnitude beyond fp16.
inline constexpr const char* kNanReason = "its values include NaN, which the accelerator does not keep";
std::string overflow_reason(double peak);

// Returns a reason if a float tensor overflows fp16, or is so small throughout that fp16 keeps few of its digits.
std::optional<std::string> outside_fp16_range(const TensorView& tensor);

// Formats decibels for a message, as "12 dB", or in words if they are not finite.
std::string describe_decibels(double decibels);

}  // namespace dragonet
