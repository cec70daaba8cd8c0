// Writing rows [B, G, L, E] into a cache [B, G, S, E], from a position on. In a ring, the first slot follows the last.
// Any other layout is one of base/pages.h.
#pragma once

#include "base/pages.h"

namespace dragonet {

struct RowWrite {
  bool ring = false;  // It then takes any position from 0 on, and L is at most S.
  CacheLayout layout = CacheLayout::kRows;

  Status expect_types(const TensorType& cache, const TensorType& rows, const TensorType& position) const;
  // The types must have passed that, and `write` needs this too.
  Status expect_room(const TensorType& cache, const TensorType& rows, const TensorView& position) const;
  void write(const TensorView& cache, const TensorView& rows, const TensorView& position) const;

  void fields(auto& field) {
    field("ring", ring);
    field("layout", layout);
  }
};

}  // namespace dragonet
