// The arithmetic of a self-test, which the compiler and the device share. Stored files depend on its exact bits.
#pragma once

#include <array>

#include "format/schema.h"

namespace dragonet {

// A result passes if the Euclidean distance between its sums and the expected sums is at most this many units.
inline constexpr double kProbeTolerance = 32;

// Returns the output of SplitMix64 at this position of its sequence.
uint64_t scrambled(uint64_t position);

// Fills a tensor with uniform noise. Each `input` index gets a different sequence. Integers are truncated.
void fill_with_noise(const TensorView& tensor, const schema::Noise& noise, size_t input);

// A count sketch: each element goes into one sum, with a random sign. The sums of two tensors are then about as far
// apart as the tensors are, so a few numbers cover every element of a result of any size.
using ProbeSums = std::array<double, schema::kProbeSums>;
ProbeSums probe_sums(const TensorView& tensor);

// Returns whether `result` is within the tolerance of the expectation. It is not if it has a NaN or an infinity.
bool meets(const TensorView& result, const schema::Expectation& expected);

}  // namespace dragonet
