// Random cases on which kernels_test.cpp runs the fast kernels.
#pragma once

#include <optional>
#include <vector>

#include "ops/quantized.h"
#include "support.h"

namespace dragonet::test {

// An operator and the shapes of its inputs, which are float32 unless the other members say otherwise.
struct Case {
  Op op;
  std::vector<Shape> shapes;
  // Some inputs get a NaN, an infinity or a zero.
  bool has_special_values = false;
  // The layout of an integer layer's weight.
  std::optional<ops::QuantizedPanels> panels;
  // The dtype of attention's caches.
  DType cache = DType::kFloat32;
  // The reference kernel is slow on a large case, so a test takes only a few.
  bool is_large = false;
  int64_t experts = 0;           // If not 0, the last input chooses among this many experts.
  bool takes_quantized = false;  // The first input is a quantized tensor.
};

// Returns a case for any kernel but the Fourier transforms. The case may fail its operator's shape rule.
Case any_case(Random& r);
// Returns a case of `fft` or `stft`.
Case any_transform(Random& r);

}  // namespace dragonet::test
