// Fast routines on fp32 matrices, which the CPU backend provides for the compiler's own arithmetic.
#pragma once

#include <span>

#include "runtime/thread_pool.h"

namespace dragonet {

// A view of a row-major matrix. It does not own the memory.
struct Matrix {
  float* data = nullptr;
  int64_t rows = 0, columns = 0, stride = columns;

  float* operator[](int64_t row) const { return data + row * stride; }
  Matrix part(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {(*this)[row] + column, height, width, stride};
  }
};

class MatrixLoops {
 public:
  // The most rows that `add_weighted_rows` takes.
  static constexpr int64_t kMostWeightedRows = 64;

  virtual ~MatrixLoops() = default;

  // out += a @ b
  virtual void add_product(const Matrix& out, const Matrix& a, const Matrix& b, Threads threads) const = 0;
  // out += sign * a^T @ a, on and above the diagonal. Elements below the diagonal are undefined afterwards.
  virtual void add_gram(const Matrix& out, const Matrix& a, float sign, Threads threads) const = 0;
  // out += the sum of weights[i] * rows[i]
  virtual void add_weighted_rows(float* out, const Matrix& rows, std::span<const float> weights) const = 0;
  virtual void scale(std::span<float> values, float factor) const = 0;
  // out = in^T, where the rows of `in` are `in_stride` apart.
  virtual void transpose(const Matrix& out, const float* in, int64_t in_stride) const = 0;
  virtual float largest_magnitude(std::span<const float> values) const = 0;
};

}  // namespace dragonet
