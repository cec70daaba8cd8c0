// Chooses the range of the noise that a self-test probe feeds to each input.
#pragma once

#include <cmath>

#include "compiler/graph/model.h"
#include "format/schema.h"

namespace dragonet {

// kSigned has floats of both signs, and integers of 1. kPositive has positive floats and integers of 0, which suit a
// logarithm, and an index into an axis of size 1.
enum class NoiseStyle { kSigned, kPositive };

// Returns the largest power of two that is at most `value`.
inline double power_of_two_within(double value) { return std::exp2(std::floor(std::log2(value))); }

// Returns a range that suits the input's dtype, its quantization and the plan's input limits.
schema::Noise noise_for(const Method& method, const schema::Plan& plan, size_t input, NoiseStyle style);

}  // namespace dragonet
