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

// The mean square, with any infinity or NaN as zero.
double power_of(const TensorView& tensor);

// Says so if a float tensor overflows fp16, or is so small throughout that fp16 keeps few of its digits.
std::optional<std::string> outside_half_range(const TensorView& tensor);

// "12 dB", or words for minus infinity.
std::string describe_decibels(double decibels);

}  // namespace dragonet
