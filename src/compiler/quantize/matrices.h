// The linear algebra of rounding weights, on the loops that the target's CPU lends.
#pragma once

#include "compiler/assemble/matrix_loops.h"

namespace dragonet::quantize {

// Replaces the upper triangle of a symmetric matrix with U, where U^T @ U was the matrix. False if there is no such U.
bool factor_in_place(const Matrix& matrix, const MatrixLoops& loops, Threads threads);

// Rows that the blocked algorithms take at a time.
inline constexpr int64_t kRowsAtOnce = MatrixLoops::kMostWeightedRows;

}  // namespace dragonet::quantize
