#include "compiler/quantize/matrices.h"

#include <array>
#include <cmath>

namespace dragonet::quantize {

bool factor_in_place(const Matrix& matrix, const MatrixLoops& loops, Threads threads) {
  const int64_t size = matrix.rows;
  for (int64_t first = 0; first < size; first += kRowsAtOnce) {
    const int64_t last = std::min(first + kRowsAtOnce, size);
    for (int64_t row = first; row < last; ++row) {
      std::array<float, kRowsAtOnce> weights{};
      for (int64_t i = first; i < row; ++i) weights[i - first] = -matrix[i][row];
      float* const own = matrix[row] + row;
      loops.add_weighted_rows(own, matrix.part(first, row, row - first, size - row), weights);
      if (!(own[0] > 0)) return false;
      loops.scale({own, own + size - row}, 1 / std::sqrt(own[0]));
    }
    if (last < size)
      loops.add_gram(matrix.part(last, last, size - last, size - last),
                     matrix.part(first, last, last - first, size - last), -1, threads);
  }
  return true;
}

}  // namespace dragonet::quantize
