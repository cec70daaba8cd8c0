#include "ops/movement.h"

#include <cstdlib>
#include <cstring>

#include "base/strided.h"

namespace dragonet::ops {
namespace {

// Describes how a transpose, a slice or an expand reads its input.
struct StridedView {
  int64_t offset = 0;
  Dims strides;
};

StridedView view_of(const Transpose& op, const Shape& input) { return {0, dense_strides(input).permuted(op.order)}; }
StridedView view_of(const Expand& op, const Shape& input) { return {0, broadcast_strides(input, op.shape.size())}; }

StridedView view_of(const Slice& op, const Shape& input) {
  StridedView view{0, dense_strides(input)};
  view.offset = op.start * view.strides[op.axis];
  if (op.length > 1) view.strides[op.axis] *= op.step;
  return view;
}

Status materialize(const StridedView& view, const TensorView& input, const TensorView& output) {
  const int64_t size = size_of(input.type.dtype);
  copy_strided(output.shape(), size, input.data + view.offset * size, view.strides, output.data,
               dense_strides(output.shape()));
  return {};
}

// Copies all of `part` into `whole`, with its first element at element `offset`.
void place(const TensorView& part, const TensorView& whole, int64_t offset) {
  const int64_t size = size_of(part.type.dtype);
  copy_strided(part.shape(), size, part.data, dense_strides(part.shape()), whole.data + offset * size,
               dense_strides(whole.shape()));
}

}  // namespace

Result<Types> Reshape::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  const TensorType result{inputs[0].dtype, shape};
  DGN_TRY(result.validate());
  DGN_REQUIRE(result.elements() == inputs[0].elements(), "the shape ", shape,
              " has a different number of elements than the input");
  return Types{result};
}

Status Reshape::evaluate(Views inputs, Views outputs) {
  if (inputs[0].data != outputs[0].data) convert(inputs[0], outputs[0]);
  return {};
}

Result<Types> Transpose::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_REQUIRE(order.size() == inputs[0].rank() && is_permutation(order), order,
              " is not a permutation of the input's axes");
  return Types{{inputs[0].dtype, inputs[0].shape.permuted(order)}};
}

Status Transpose::evaluate(Views inputs, Views outputs) const {
  return materialize(view_of(*this, inputs[0].shape()), inputs[0], outputs[0]);
}

Result<Types> Slice::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_TRY(expect_axis(axis, inputs[0]));
  TensorType result = inputs[0];
  const int64_t size = result.shape[axis];
  DGN_REQUIRE(step != 0 && step >= -kMaxElements && step <= kMaxElements && length >= 0 && start >= 0 && start <= size,
              "the start ", start, ", length ", length, " or step ", step, " is out of range");
  const int64_t room = step > 0 ? size - 1 - start : start;
  DGN_REQUIRE(length == 0 || (start < size && length - 1 <= room / std::abs(step)),
              "the slice goes past the end of axis ", axis);
  result.shape[axis] = length;
  return Types{result};
}

Status Slice::evaluate(Views inputs, Views outputs) const {
  return materialize(view_of(*this, inputs[0].shape()), inputs[0], outputs[0]);
}

Result<Types> WriteSlice::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 2, 2));
  DGN_TRY(expect_axis(axis, inputs[1]));
  DGN_LET(const Types place, Slice{axis, start, inputs[1].shape[axis], step}.infer(inputs.first(1)));
  DGN_REQUIRE(place[0] == inputs[1], "the second input must have the slice's dtype and shape");
  return Types{inputs[0]};
}

Status WriteSlice::evaluate(Views inputs, Views outputs) const {
  const TensorView& part = inputs[1];
  const StridedView view = view_of(Slice{axis, start, part.shape()[axis], step}, inputs[0].shape());
  const int64_t size = size_of(part.type.dtype);
  convert(inputs[0], outputs[0]);
  copy_strided(part.shape(), size, part.data, dense_strides(part.shape()), outputs[0].data + view.offset * size,
               view.strides);
  return {};
}

Result<Types> Expand::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_LET(const Shape result, broadcast(inputs[0].shape, shape));
  DGN_REQUIRE(result == shape, "the input does not broadcast to ", shape);
  return Types{{inputs[0].dtype, shape}};
}

Status Expand::evaluate(Views inputs, Views outputs) const {
  return materialize(view_of(*this, inputs[0].shape()), inputs[0], outputs[0]);
}

Result<Types> Concat::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1 << 20));
  DGN_TRY(expect_axis(axis, inputs[0]));
  TensorType result = inputs[0];
  for (TensorType part : inputs.subspan(1)) {
    DGN_TRY(expect_axis(axis, part));
    result.shape[axis] += part.shape[axis];
    part.shape[axis] = result.shape[axis];
    DGN_REQUIRE(part == result, "the inputs must have one dtype, and may differ in size only along axis ", axis);
  }
  return Types{result};
}

Status Concat::evaluate(Views inputs, Views outputs) const {
  const int64_t stride = dense_strides(outputs[0].shape())[axis];
  int64_t position = 0;
  for (const TensorView& part : inputs) {
    place(part, outputs[0], position * stride);
    position += part.shape()[axis];
  }
  return {};
}

Result<Types> Pad::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  TensorType result = inputs[0];
  DGN_REQUIRE(before.size() == result.rank() && after.size() == result.rank(),
              "`before` and `after` must each have one amount for every axis");
  for (int axis = 0; axis < result.rank(); ++axis) {
    const int64_t size = result.shape[axis];
    const int64_t most =
        mode == PadMode::kReflect ? size - 1 : (mode == PadMode::kConstant || size > 0 ? kMaxElements : 0);
    for (const int64_t amount : {before[axis], after[axis]}) {
      DGN_REQUIRE(amount == 0 || (amount > 0 && amount <= most), "axis ", axis, " cannot be padded by ", amount);
      result.shape[axis] += amount;
    }
  }
  return Types{result};
}

Status Pad::evaluate(Views inputs, Views outputs) const {
  const TensorView& input = inputs[0];
  const TensorView& output = outputs[0];
  const int64_t size = size_of(input.type.dtype);
  const Dims strides = dense_strides(output.shape());
  int64_t corner = 0;
  for (int axis = 0; axis < strides.size(); ++axis) corner += before[axis] * strides[axis];
  place(input, output, corner);

  // Pads one axis at a time. Each border spans the earlier axes' borders too, which fills the corners.
  alignas(8) std::array<std::byte, 8> constant{};
  TensorView{{input.type.dtype, {}}, constant.data()}.set(0, value);
  Shape box = input.shape();
  for (int axis = 0; axis < box.size(); ++axis) {
    const int64_t length = box[axis];
    std::byte* first = output.data + corner * size;
    const int64_t stride_bytes = strides[axis] * size;
    // Fills `count` positions from `at`. Reflection reads backwards from `mirror`, and replication repeats `edge`.
    const auto border = [&](int64_t at, int64_t count, int64_t mirror, int64_t edge) {
      box[axis] = count;
      Dims from_strides = mode == PadMode::kConstant ? Dims::filled(box.size(), 0) : strides;
      from_strides[axis] = mode == PadMode::kReflect ? -strides[axis] : 0;
      const std::byte* from = mode == PadMode::kConstant
                                  ? constant.data()
                                  : first + (mode == PadMode::kReflect ? mirror : edge) * stride_bytes;
      copy_strided(box, size, from, from_strides, first + at * stride_bytes, strides);
    };
    border(-before[axis], before[axis], before[axis], 0);
    border(length, after[axis], length - 2, length - 1);
    box[axis] = output.shape()[axis];
    corner -= before[axis] * strides[axis];
  }
  return {};
}

void add_movement(OpRegistry& registry) {
  registry.add<Reshape>();
  registry.add<Transpose>();
  registry.add<Slice>();
  registry.add<WriteSlice>();
  registry.add<Expand>();
  registry.add<Concat>();
  registry.add<Pad>();
}

}  // namespace dragonet::ops
