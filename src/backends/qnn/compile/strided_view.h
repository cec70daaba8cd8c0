#pragma once

#include <optional>

#include "ops/op.h"

namespace dragonet::qnn {

// Where a value's elements lie among those of another, of which it is a rearrangement.
struct StridedView {
  // The view of a whole value on itself.
  static StridedView of(const Shape& shape);
  // The view after a reshape, a transposition or a slice. Nothing for another operator, or if no strides describe it.
  std::optional<StridedView> after(const Op& op) const;
  // An axis of one element has any stride.
  bool has_stride(int axis, int64_t stride) const { return shape[axis] == 1 || strides[axis] == stride; }

  Shape shape;
  Dims strides;
  int64_t offset = 0;
};

}  // namespace dragonet::qnn
