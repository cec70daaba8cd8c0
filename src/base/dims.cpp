#include "base/dims.h"

#include "base/text.h"

namespace dragonet {

Dims Dims::filled(int count, int64_t value) {
  Dims dims;
  for (int i = 0; i < count; ++i) dims.push_back(value);
  return dims;
}

Dims Dims::iota(int count) {
  Dims dims;
  for (int i = 0; i < count; ++i) dims.push_back(i);
  return dims;
}

Dims Dims::slice(int64_t first, int64_t last) const {
  Dims dims;
  for (int64_t i = first; i < last; ++i) dims.push_back(values_[i]);
  return dims;
}

int64_t Dims::product() const {
  int64_t product = 1;
  for (const int64_t value : *this) product *= value;
  return product;
}

Dims Dims::permuted(const Dims& order) const {
  Dims dims;
  for (const int64_t axis : order) dims.push_back(values_[axis]);
  return dims;
}

Dims Dims::with_rank(int rank) const { return filled(rank - size_, 1) + *this; }

std::string to_string(const Dims& dims) { return cat("[", join(dims), "]"); }

Dims dense_strides(const Shape& shape) {
  Dims strides = shape;
  int64_t stride = 1;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Dims broadcast_strides(const Shape& shape, int rank) {
  const Shape aligned = shape.with_rank(rank);
  Dims strides = dense_strides(aligned);
  for (int axis = 0; axis < rank; ++axis) {
    if (aligned[axis] == 1) strides[axis] = 0;
  }
  return strides;
}

bool is_permutation(const Dims& order) {
  return std::ranges::all_of(Dims::iota(order.size()), [&](int64_t axis) { return order.contains(axis); });
}

Dims inverse(const Dims& order) {
  Dims inverted = order;
  for (int axis = 0; axis < order.size(); ++axis) inverted[order[axis]] = axis;
  return inverted;
}

}  // namespace dragonet
