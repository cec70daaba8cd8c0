#pragma once

#include <optional>
#include <string>

#include "base/tensor.h"

namespace dragonet {

struct Agreement {
  // Signal-to-noise ratio: infinite for equal tensors, and minus infinity where a NaN or an infinity differs.
  // For integers, which are mostly choices such as an argmax, it is -20 log10 of the share that differ.
  double decibels;
  double largest_error;
};

// In a mask, any two huge values of one sign agree.
Agreement compare(const TensorView& expected, const TensorView& actual, bool is_mask = false);

// Models fill masked elements with -10000 or beyond. Beside such fills, the other elements are the signal if their root
// mean square is under kMostBesideFills, which a tensor that is simply large does not give.
inline constexpr double kLeastFill = 5000;
inline constexpr double kMostBesideFills = kLeastFill / 16;

// The mean square, without any infinity, NaN or fill.
double power_of(const TensorView& tensor);

// Says so if a float tensor overflows fp16, or is so small throughout that fp16 keeps few of its digits.
std::optional<std::string> outside_half_range(const TensorView& tensor);

// "12 dB", or words for minus infinity.
std::string describe_decibels(double decibels);

}  // namespace dragonet
