#include "compiler/graph/strided_view.h"

#include "ops/movement.h"

namespace dragonet {
namespace {

std::optional<StridedView> reshaped_view(const StridedView& view, const Shape& shape) {
  if (shape.contains(0)) return std::nullopt;
  StridedView result{shape, Dims::filled(shape.size(), 0), view.offset};
  // Working from the last axis, each new axis must take its elements from a run of evenly spaced old elements.
  int64_t left = 1;
  int64_t stride = 0;
  for (int axis = shape.size() - 1, old = view.shape.size() - 1; axis >= 0; --axis) {
    for (; left % shape[axis] != 0; left *= view.shape[old--]) {
      if (left == 1) stride = view.strides[old];
      if (!view.has_stride(old, left * stride)) return std::nullopt;
    }
    result.strides[axis] = stride;
    stride *= shape[axis];
    left /= shape[axis];
  }
  return result;
}

}  // namespace

StridedView StridedView::of(const Shape& shape) { return {shape, dense_strides(shape)}; }

std::optional<StridedView> StridedView::after(const Op& op) const {
  if (const auto* reshape = op.as<ops::Reshape>()) return reshaped_view(*this, reshape->shape);
  if (const auto* transpose = op.as<ops::Transpose>())
    return StridedView{shape.permuted(transpose->order), strides.permuted(transpose->order), offset};
  const auto* slice = op.as<ops::Slice>();
  if (slice == nullptr) return std::nullopt;
  StridedView part = *this;
  part.offset += slice->start * strides[slice->axis];
  part.shape[slice->axis] = slice->length;
  part.strides[slice->axis] *= slice->step;
  return part;
}

}  // namespace dragonet
