// Iteration over tensors that are laid out by strides.
#pragma once

#include <array>
#include <cstddef>

#include "base/dims.h"

namespace dragonet {

// Visits a shape's indices in row-major order, keeping the offset into each of N operands.
template <size_t N>
class Walk {
 public:
  Walk(const Shape& shape, const std::array<Dims, N>& strides) {
    // Adjacent axes that are contiguous in every operand are merged, which makes rows as long as possible.
    for (int axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) continue;
      bool merges = !shape_.empty();
      for (size_t k = 0; k < N && merges; ++k) merges = strides_[k].back() == strides[k][axis] * shape[axis];
      if (!merges) add_axis();
      shape_.back() *= shape[axis];
      for (size_t k = 0; k < N; ++k) strides_[k].back() = strides[k][axis];
    }
  }

  // A row of elements: its length, and each operand's stride along it.
  struct Row {
    int64_t length = 1;
    std::array<int64_t, N> step{};
  };

  // Removes the innermost axis, so that the walk visits the start of each row.
  Row take_row() {
    Row row;
    if (shape_.empty()) return row;
    row.length = shape_.back();
    for (size_t k = 0; k < N; ++k) row.step[k] = strides_[k].back();
    shape_ = shape_.slice(0, shape_.size() - 1);
    return row;
  }

  int64_t count() const { return shape_.product(); }
  int64_t operator[](size_t operand) const { return offsets_[operand]; }

  void seek(int64_t position) {
    offsets_ = {};
    for (int axis = shape_.size() - 1; axis >= 0; --axis) {
      index_[axis] = position % shape_[axis];
      position /= shape_[axis];
      for (size_t k = 0; k < N; ++k) offsets_[k] += index_[axis] * strides_[k][axis];
    }
  }

  void next() {
    for (int axis = shape_.size() - 1; axis >= 0; --axis) {
      for (size_t k = 0; k < N; ++k) offsets_[k] += strides_[k][axis];
      if (++index_[axis] < shape_[axis]) return;
      for (size_t k = 0; k < N; ++k) offsets_[k] -= strides_[k][axis] * shape_[axis];
      index_[axis] = 0;
    }
  }

 private:
  void add_axis() {
    shape_.push_back(1);
    index_.push_back(0);
    for (Dims& strides : strides_) strides.push_back(0);
  }

  Shape shape_;
  Dims index_;
  std::array<Dims, N> strides_;
  std::array<int64_t, N> offsets_{};
};

// Copies the elements of `shape`. Strides count elements, and may be zero or negative.
void copy_strided(const Shape& shape, int64_t element_bytes, const std::byte* from, const Dims& from_strides,
                  std::byte* to, const Dims& to_strides);

}  // namespace dragonet
