// Writing rows [B, G, L, E] into a cache [B, G, S, E], from a position on. In a ring, the first slot follows the last.
#pragma once

#include "base/tensor.h"

namespace dragonet {

Status expect_rows_of(const TensorType& cache, const TensorType& rows, const TensorType& position);
// The types must have passed that, and `write_rows` needs this too.
Status expect_room(const TensorType& cache, const TensorType& rows, const TensorView& position, bool ring);
void write_rows(const TensorView& cache, const TensorView& rows, const TensorView& position);

}  // namespace dragonet
