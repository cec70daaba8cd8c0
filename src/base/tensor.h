#pragma once

#include <cstddef>
#include <string>

#include "base/bytes.h"
#include "base/dims.h"
#include "base/dtype.h"
#include "base/result.h"

namespace dragonet {

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;

  int rank() const { return shape.size(); }
  int64_t elements() const { return shape.product(); }
  int64_t bytes() const { return elements() * size_of(dtype); }
  // Checks that no size is negative and that the element count cannot overflow.
  Status validate() const;

  bool operator==(const TensorType&) const = default;
  void fields(auto& field) {
    field("dtype", dtype);
    field("shape", shape);
  }
};

std::string to_string(const TensorType& type);

// A dense, row-major tensor in someone else's memory. Inputs are views too, and are never written.
struct TensorView {
  TensorType type;
  std::byte* data = nullptr;

  const Shape& shape() const { return type.shape; }
  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

  // These read and write an element of any dtype, converting as PyTorch's casts do. Each call switches on the dtype, so
  // they are slow, and meant for reference code.
  double get(int64_t index) const;
  int64_t get_integer(int64_t index) const;
  void set(int64_t index, double value) const;
  void set_integer(int64_t index, int64_t value) const;
};

using Views = std::span<const TensorView>;

// Copies `from` into `to`, which has as many elements, converting the dtype.
void convert(const TensorView& from, const TensorView& to);

// An immutable tensor that shares ownership of its bytes.
struct Tensor {
  TensorType type;
  Bytes bytes;

  // Returns a tensor of zeros, which the creator may fill through `view()` until it shares the tensor.
  static Result<Tensor> allocate(const TensorType& type);
  TensorView view() const { return {type, const_cast<std::byte*>(bytes.data())}; }
};

}  // namespace dragonet
