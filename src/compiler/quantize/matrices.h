// The linear algebra of rounding weights, on the CPU backend's inner loops.
#pragma once

#include <span>
#include <vector>

#include "runtime/thread_pool.h"

namespace dragonet::quantize {

// Row-major, in someone else's memory.
struct Matrix {
  float* data = nullptr;
  int64_t rows = 0, columns = 0, stride = columns;

  float* operator[](int64_t row) const { return data + row * stride; }
  Matrix part(int64_t row, int64_t column, int64_t height, int64_t width) const {
    return {(*this)[row] + column, height, width, stride};
  }
};

// out += a @ b
void add_product(const Matrix& out, const Matrix& a, const Matrix& b, Threads threads);
// out += sign * a^T @ a, on and above the diagonal. Below it, `out` is left meaningless.
void add_gram(const Matrix& out, const Matrix& a, float sign, Threads threads);
// out += the sum of weights[i] * rows[i]
void add_weighted_rows(float* out, const Matrix& rows, std::span<const float> weights);
// Replaces the upper triangle of a symmetric matrix with U, where U^T @ U was the matrix. False if there is no such U.
bool factor_in_place(const Matrix& matrix, Threads threads);

// Rows that the blocked algorithms take at a time.
inline constexpr int64_t kRowsAtOnce = 64;

}  // namespace dragonet::quantize
