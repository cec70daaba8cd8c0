// The randomized Hadamard transform that rotate_stream.h applies.
#pragma once

#include "compiler/assemble/matrix_loops.h"
#include "compiler/graph/graph.h"

namespace dragonet::quantize {

// An orthogonal map that spreads each element of a vector over all elements. It is a Kronecker product: the vector is
// reshaped to a matrix X, and the result is `across` @ X @ `within`. Both factors are small, so the map costs little to
// store or to apply.
class Rotation {
 public:
  // The same width always gives the same rotation.
  static Result<Rotation> of(int64_t width, const MatrixLoops& loops, int threads);

  // Multiplies each row of a matrix elementwise by `gains`, and then rotates the row.
  Result<Tensor> of_rows(const Tensor& matrix, std::span<const float> gains) const;
  // Rotates along the first axis.
  Result<Tensor> of_columns(const Tensor& matrix) const;
  // Appends the nodes that rotate the last axis of `x`, or that rotate it back.
  Result<ValueId> add_nodes(Graph& graph, ValueId x, bool back, const Origin& origin) const;

 private:
  Rotation(const MatrixLoops& loops, int threads) : loops_(&loops), threads_(threads) {}

  Tensor across_, within_;  // Each is [1, n, n].
  const MatrixLoops* loops_;
  int threads_;
};

}  // namespace dragonet::quantize
