#include "base/rows.h"

#include <algorithm>
#include <cstring>

namespace dragonet {

Status RowWrite::expect_types(const TensorType& cache, const TensorType& rows, const TensorType& position) const {
  DGN_REQUIRE(position.dtype == DType::kInt64 && position.elements() == 1, "the position must be one int64, not ",
              position);
  if (layout != CacheLayout::kRows) return expect_pages(layout, cache, rows);
  DGN_REQUIRE(cache.rank() == 4 && rows.rank() == 4 && cache.dtype == rows.dtype &&
                  cache.shape.slice(0, 2) == rows.shape.slice(0, 2) && cache.shape[3] == rows.shape[3],
              "rows of type ", rows, " do not match the cache ", cache);
  return {};
}

Status RowWrite::expect_room(const TensorType& cache, const TensorType& rows, const TensorView& position) const {
  const int64_t start = *position.as<int64_t>();
  const bool is_paged = layout != CacheLayout::kRows;
  const int64_t slots = cache.shape[2] * (is_paged ? cache.shape[0] : 1);
  const int64_t needed = is_paged ? 1 : rows.shape[2];
  DGN_REQUIRE(start >= 0 && (ring ? 0 : start) <= slots - needed, "a cache of ", slots, " rows has no room for ",
              needed, " at position ", start);
  return {};
}

void RowWrite::write(const TensorView& cache, const TensorView& rows, const TensorView& position) const {
  if (layout != CacheLayout::kRows) return write_pages(layout, cache, rows, *position.as<int64_t>(), ring);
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
