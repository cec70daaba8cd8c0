#pragma once

#include <gtest/gtest.h>

#include <cmath>
#include <random>
#include <stdexcept>

#include "base/tensor.h"

namespace dragonet::test {

// Returns the result's value, or throws an exception that fails the test with the error's message.
template <class T>
T must(Result<T> result) {
  if (!result.ok()) throw std::runtime_error(result.error().message());
  return std::move(*result);
}
inline void must(const Status& status) {
  if (!status.ok()) throw std::runtime_error(status.error().message());
}

template <class T>
testing::AssertionResult fails_with(const Result<T>& result, std::string_view words) {
  if (result.ok()) return testing::AssertionFailure() << "it succeeded";
  if (result.error().message().find(words) != std::string::npos) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "it failed with: " << result.error().message();
}

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, std::ssize(choices) - 1)];
  }
  Dims dims(int64_t count, int64_t low, int64_t high) {
    Dims result;
    while (result.size() < count) result.push_back(between(low, high));
    return result;
  }
  // Returns a tensor of values that are uniform from -2 to 2.
  Tensor tensor(const Shape& shape) {
    Tensor result = must(Tensor::allocate({DType::kFloat32, shape}));
    for (float& value : std::span(result.view().as<float>(), shape.product()))
      value = static_cast<float>(engine_() >> 40) * 0x1p-22F - 2;
    return result;
  }

 private:
  std::mt19937_64 engine_;
};

// Succeeds if every error is within `tolerance` times the largest expected magnitude, and NaN and infinity match.
inline testing::AssertionResult is_close(const TensorView& expected, const TensorView& actual,
                                         double tolerance = 2e-5) {
  if (expected.type != actual.type) return testing::AssertionFailure() << cat(actual.type, " is not ", expected.type);
  const int64_t count = expected.type.elements();
  double scale = 1;
  for (int64_t i = 0; i < count; ++i)
    scale = std::isfinite(expected.get(i)) ? std::max(scale, std::fabs(expected.get(i))) : scale;
  for (int64_t i = 0; i < count; ++i) {
    const double want = expected.get(i);
    const double got = actual.get(i);
    if (want == got || std::fabs(want - got) <= tolerance * scale || (std::isnan(want) && std::isnan(got))) continue;
    return testing::AssertionFailure() << cat("element ", i, " of ", expected.type, " is ", got, ", not ", want);
  }
  return testing::AssertionSuccess();
}

}  // namespace dragonet::test
