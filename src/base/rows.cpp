#include "base/rows.h"

#include <algorithm>
#include <cstring>

namespace dragonet {

Status expect_rows_of(const TensorType& cache, const TensorType& rows, const TensorType& position) {
  DGN_REQUIRE(cache.rank() == 4 && rows.rank() == 4 && cache.dtype == rows.dtype &&
                  cache.shape.slice(0, 2) == rows.shape.slice(0, 2) && cache.shape[3] == rows.shape[3],
              rows, " are not rows of the cache ", cache);
  DGN_REQUIRE(position.dtype == DType::kInt64 && position.elements() == 1, "the position must be one int64, not ",
              position);
  return {};
}

Status expect_room(const TensorType& cache, const TensorType& rows, const TensorView& position, bool ring) {
  const int64_t start = *position.as<int64_t>();
  DGN_REQUIRE(start >= 0 && (ring ? 0 : start) <= cache.shape[2] - rows.shape[2], "a cache of ", cache.shape[2],
              " rows has no room for ", rows.shape[2], " at position ", start);
  return {};
}

void write_rows(const TensorView& cache, const TensorView& rows, const TensorView& position) {
  if (rows.type.bytes() == 0) return;
  const Shape& shape = rows.shape();
  const int64_t slots = cache.shape()[2];
  const int64_t start = *position.as<int64_t>() % slots;
  const int64_t before_end = std::min(shape[2], slots - start);
  const int64_t row_bytes = shape[3] * size_of(rows.type.dtype);
  for (int64_t head = 0; head < shape[0] * shape[1]; ++head) {
    std::byte* to = cache.data + head * slots * row_bytes;
    const std::byte* from = rows.data + head * shape[2] * row_bytes;
    std::memmove(to + start * row_bytes, from, before_end * row_bytes);
    std::memmove(to, from + before_end * row_bytes, (shape[2] - before_end) * row_bytes);
  }
}

}  // namespace dragonet
