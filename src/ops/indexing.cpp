#include "ops/indexing.h"

#include <cstring>

#include "base/strided.h"
#include "ops/fold.h"

namespace dragonet::ops {
namespace {

Status expect_indices(const TensorType& type) {
  DGN_REQUIRE(type.dtype == DType::kInt64 || type.dtype == DType::kInt32, "the indices must be int32 or int64");
  return {};
}

Result<int64_t> position(int64_t index, int64_t size, bool wrap) {
  DGN_REQUIRE(index < size && index >= (wrap ? -size : 0), "index ", index, " is out of range for an axis of size ",
              size);
  return index < 0 ? index + size : index;
}

Status expect_elements(const TensorType& x, const TensorType& indices, int64_t axis) {
  DGN_TRY(expect_axis(axis, x));
  DGN_TRY(expect_indices(indices));
  DGN_REQUIRE(indices.rank() == x.rank(), "the indices must have as many axes as the input");
  for (int i = 0; i < x.rank(); ++i)
    DGN_REQUIRE(i == axis || indices.shape[i] <= x.shape[i], "the indices are longer than the input along axis ", i);
  return {};
}

// Calls `visit(i, offset)` for each index, where `offset` is the flat position in `shape` that index i refers to.
Status for_each_element(const Shape& shape, const TensorView& indices, int64_t axis, auto visit) {
  Dims strides = dense_strides(shape);
  const int64_t stride = std::exchange(strides[axis], 0);
  Walk<1> walk(indices.shape(), {strides});
  for (int64_t i = 0, count = walk.count(); i < count; ++i, walk.next()) {
    DGN_LET(const int64_t along, position(indices.get_integer(i), shape[axis], false));
    visit(i, walk[0] + along * stride);
  }
  return {};
}

Result<TensorType> points_of(const TensorType& x, TypeList indices) {
  const auto count = static_cast<int>(indices.size());
  DGN_REQUIRE(count >= 1 && count <= x.rank(), "there must be from 1 to ", x.rank(), " index tensors, not ", count);
  for (const TensorType& index : indices) {
    DGN_TRY(expect_indices(index));
    DGN_REQUIRE(index.shape == indices[0].shape, "the index tensors must all have one shape");
  }
  DGN_REQUIRE(indices[0].rank() + x.rank() - count <= kMaxRank, "the result would have more than ", kMaxRank, " axes");
  return TensorType{x.dtype, indices[0].shape + x.shape.slice(count, x.rank())};
}

// Calls `visit(first, offset, length)` for each contiguous run of elements that the indices refer to.
Status for_each_point(const Shape& shape, Views indices, auto visit) {
  const int64_t length = shape.slice(std::ssize(indices), shape.size()).product();
  for (int64_t i = 0, count = indices[0].type.elements(); i < count; ++i) {
    int64_t run = 0;
    for (int axis = 0; axis < std::ssize(indices); ++axis) {
      DGN_LET(const int64_t along, position(indices[axis].get_integer(i), shape[axis], true));
      run = run * shape[axis] + along;
    }
    visit(i * length, run * length, length);
  }
  return {};
}

void copy_run(const TensorView& from, int64_t first, const TensorView& to, int64_t at, int64_t length) {
  const int64_t size = size_of(from.type.dtype);
  std::memmove(to.data + at * size, from.data + first * size, length * size);
}

void merge_run(Merge merge, const TensorView& from, int64_t first, const TensorView& to, int64_t at, int64_t length) {
  if (merge == Merge::kReplace) return copy_run(from, first, to, at, length);
  const Fold fold = std::array{Fold::kSum, Fold::kProduct, Fold::kMax, Fold::kMin}[static_cast<size_t>(merge) - 1];
  for (int64_t i = 0; i < length; ++i) {
    if (is_float(to.type.dtype)) {
      to.set(at + i, combine(fold, to.get(at + i), from.get(first + i)));
    } else {
      to.set_integer(at + i, combine(fold, to.get_integer(at + i), from.get_integer(first + i)));
    }
  }
}

// A detector's mask has millions of elements and few that are true, so zeros are skipped a word at a time.
void for_each_nonzero(const TensorView& x, auto visit) {
  const int64_t elements = x.type.elements();
  const int64_t size = size_of(x.type.dtype);
  for (int64_t first = 0, run = 8 / size; first < elements; first += run) {
    uint64_t word = 1;
    if (first + run <= elements) std::memcpy(&word, x.data + first * size, sizeof(word));
    for (int64_t i = first; word != 0 && i < std::min(first + run, elements); ++i) {
      if (x.get(i) != 0) visit(i);
    }
  }
}

}  // namespace

Result<Types> Gather::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 2, 2));
  DGN_TRY(expect_axis(axis, inputs[0]));
  DGN_TRY(expect_indices(inputs[1]));
  const Shape& table = inputs[0].shape;
  DGN_REQUIRE(table.size() - 1 + inputs[1].rank() <= kMaxRank, "the result would have more than ", kMaxRank, " axes");
  return Types{{inputs[0].dtype, table.slice(0, axis) + inputs[1].shape + table.slice(axis + 1, table.size())}};
}

Status Gather::evaluate(Views inputs, Views outputs) const {
  const AxisSplit table(inputs[0].shape(), axis);
  const int64_t row_bytes = table.inner * size_of(inputs[0].type.dtype);
  const int64_t count = inputs[1].type.elements();
  for (int64_t i = 0; i < count; ++i) {
    DGN_LET(const int64_t row, position(inputs[1].get_integer(i), table.length, wrap));
    for (int64_t outer = 0; outer < table.outer; ++outer) {
      std::memmove(outputs[0].data + (outer * count + i) * row_bytes,
                   inputs[0].data + (outer * table.length + row) * row_bytes, row_bytes);
    }
  }
  return {};
}

Result<Types> GatherElements::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 2, 2));
  DGN_TRY(expect_elements(inputs[0], inputs[1], axis));
  return Types{{inputs[0].dtype, inputs[1].shape}};
}

Status GatherElements::evaluate(Views inputs, Views outputs) const {
  return for_each_element(inputs[0].shape(), inputs[1], axis,
                          [&](int64_t i, int64_t at) { copy_run(inputs[0], at, outputs[0], i, 1); });
}

Result<Types> GatherPoints::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 2, 1 + kMaxRank));
  DGN_LET(const TensorType result, points_of(inputs[0], inputs.subspan(1)));
  return Types{result};
}

Status GatherPoints::evaluate(Views inputs, Views outputs) {
  return for_each_point(inputs[0].shape(), inputs.subspan(1), [&](int64_t first, int64_t at, int64_t length) {
    copy_run(inputs[0], at, outputs[0], first, length);
  });
}

Result<Types> ScatterElements::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 3, 3));
  DGN_TRY(expect_same_dtype(inputs.first(2)));
  DGN_TRY(expect_elements(inputs[0], inputs[2], axis));
  DGN_REQUIRE(inputs[1].shape == inputs[2].shape, "the values and the indices must have one shape");
  return Types{inputs[0]};
}

Status ScatterElements::evaluate(Views inputs, Views outputs) const {
  convert(inputs[0], outputs[0]);
  return for_each_element(inputs[0].shape(), inputs[2], axis,
                          [&](int64_t i, int64_t at) { merge_run(merge, inputs[1], i, outputs[0], at, 1); });
}

Result<Types> ScatterPoints::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 3, 2 + kMaxRank));
  DGN_LET(const TensorType values, points_of(inputs[0], inputs.subspan(2)));
  DGN_REQUIRE(inputs[1] == values, "the values must be ", values);
  return Types{inputs[0]};
}

Status ScatterPoints::evaluate(Views inputs, Views outputs) const {
  convert(inputs[0], outputs[0]);
  return for_each_point(inputs[0].shape(), inputs.subspan(2), [&](int64_t first, int64_t at, int64_t length) {
    merge_run(merge, inputs[1], first, outputs[0], at, length);
  });
}

Result<Types> NonZero::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  return Types{{DType::kInt64, {count, inputs[0].rank()}}};
}

Status NonZero::evaluate(Views inputs, Views outputs) const {
  const TensorView& x = inputs[0];
  const int rank = x.type.rank();
  int64_t row = 0;
  for_each_nonzero(x, [&](int64_t i) {
    int64_t rest = i;
    for (int axis = rank - 1; axis >= 0 && row < count; rest /= x.shape()[axis--]) {
      outputs[0].set_integer(row * rank + axis, rest % x.shape()[axis]);
    }
    ++row;
  });
  DGN_REQUIRE(row == count, "the input has ", row, " nonzero elements, but ", count, " were expected");
  return {};
}

Result<Types> CountNonZero::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  return Types{{DType::kInt64, {}}};
}

Status CountNonZero::evaluate(Views inputs, Views outputs) {
  int64_t count = 0;
  for_each_nonzero(inputs[0], [&](int64_t /*position*/) { ++count; });
  outputs[0].set_integer(0, count);
  return {};
}

void add_indexing(OpRegistry& registry) {
  registry.add<Gather>();
  registry.add<GatherElements>();
  registry.add<GatherPoints>();
  registry.add<ScatterElements>();
  registry.add<ScatterPoints>();
  registry.add<NonZero>();
  registry.add<CountNonZero>();
}

}  // namespace dragonet::ops
