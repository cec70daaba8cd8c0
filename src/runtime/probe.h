// The arithmetic of a self-test, which the compiler and the device share. Files depend on every bit of it.
#pragma once

#include <array>

#include "format/schema.h"

namespace dragonet {

// A result passes if the Euclidean distance from its sums to those expected is at most so many of their units.
inline constexpr double kProbeTolerance = 32;

// SplitMix64's output for this position of its sequence.
uint64_t scrambled(uint64_t position);

// Each `input` of a method gets another sequence. Integers are truncated.
void fill_with_noise(const TensorView& tensor, const schema::Noise& noise, size_t input);

// A count sketch: each element goes into one sum, with a random sign. Two tensors' sums are then about as far apart as
// the tensors are, so a few numbers watch every element of a result of any size.
using ProbeSums = std::array<double, schema::kProbeSums>;
ProbeSums probe_sums(const TensorView& tensor);

// False if `result` has a NaN or an infinity.
bool meets(const TensorView& result, const schema::Expectation& expected);

}  // namespace dragonet
