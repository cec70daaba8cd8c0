#pragma once

#include <optional>

#include "ops/op.h"

namespace dragonet {

// Describes a value that is a rearrangement of another one, by the strides and offset of its elements in that other
// value.
struct StridedView {
  // Returns the identity view of a dense value.
  static StridedView of(const Shape& shape);
  // Returns the view after a reshape, a transposition or a slice. Returns nothing for any other operator, or if no
  // strides describe the result.
  std::optional<StridedView> after(const Op& op) const;
  // An axis of one element matches any stride.
  bool has_stride(int axis, int64_t stride) const { return shape[axis] == 1 || strides[axis] == stride; }

  Shape shape;
  Dims strides;
  int64_t offset = 0;
};

}  // namespace dragonet
