#pragma once

#include "base/tensor.h"

namespace dragonet {

// A tensor's least and greatest element. Both are NaN if any element is, and both are 0 if it is empty.
struct Extremes {
  double low = 0, high = 0;

  double magnitude() const { return -low > high ? -low : high; }
};

Extremes extremes_of(const TensorView& tensor);

}  // namespace dragonet
