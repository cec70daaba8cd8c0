// The linear algebra that GPTQ needs, built on the CPU backend's MatrixLoops.
#pragma once

#include "compiler/assemble/matrix_loops.h"

namespace dragonet::quantize {

// Computes the Cholesky factorization in place: the upper triangle of a symmetric matrix A becomes U, where U^T @ U =
// A. Returns false if A is not positive definite.
bool factor_in_place(const Matrix& matrix, const MatrixLoops& loops, Threads threads);

// The number of rows that the blocked algorithms process at a time.
inline constexpr int64_t kRowsAtOnce = MatrixLoops::kMostWeightedRows;

}  // namespace dragonet::quantize
