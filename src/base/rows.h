// Writes rows [B, G, L, E] into a KV cache [B, G, S, E], starting at a position. A ring cache wraps from its last slot
// to its first. base/pages.h describes the paged layouts.
#pragma once

#include "base/pages.h"

namespace dragonet {

struct RowWrite {
  bool ring = false;  // A ring accepts any position from 0 on, provided that L is at most S.
  CacheLayout layout = CacheLayout::kRows;

  Status expect_types(const TensorType& cache, const TensorType& rows, const TensorType& position) const;
  // Checks the position. The types must have passed `expect_types`, and `write` requires both checks.
  Status expect_room(const TensorType& cache, const TensorType& rows, const TensorView& position) const;
  void write(const TensorView& cache, const TensorView& rows, const TensorView& position) const;

  void fields(auto& field) {
    field("ring", ring);
    field("layout", layout);
  }
};

}  // namespace dragonet
