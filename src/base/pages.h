// A paged KV cache of 8-bit quantized values, uint8 [pages, G, P, E]. Each page has P slots of E channels for each of G
// heads. The first pages form a smaller cache of the same kind, so graphs for several context sizes share one cache
// without a copy.
#pragma once

#include "base/tensor.h"

namespace dragonet {

// The zero point of the cache's quantized values.
inline constexpr int kCacheZeroPoint = 128;

enum class CacheLayout {
  kRows,   // Not paged: see base/rows.h.
  kPages,  // A head's page is a row-major [P, E] matrix.
  // A head's page is the right operand of an attention matmul, in the tiled layout of the NPU's matrix unit. Its bytes
  // are int8, with the zero point subtracted.
  kKeyTiles,
  kValueTiles,
};

inline std::span<const std::string_view> names_of(CacheLayout /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"rows", "pages", "key_tiles", "value_tiles"};
  return kNames;
}

// Locates the quantized values in a paged cache.
struct PageLayout {
  // A tile spans all rows of the matrix and this many columns, which are slots for keys and channels for values. A tile
  // is made of 32 x 32 blocks, each stored as [8][32 columns][4 rows].
  static constexpr int64_t kKeyTile = 256, kValueTile = 64, kBlock = 32, kRun = 4;

  PageLayout(CacheLayout kind, const Shape& cache) : layout(kind), heads(cache[1]), slots(cache[2]), width(cache[3]) {}

  int64_t offset(int64_t head, int64_t slot, int64_t channel) const {
    const int64_t page = (slot / slots * heads + head) * slots * width;
    if (layout == CacheLayout::kPages) return page + slot % slots * width + channel;
    return page + (layout == CacheLayout::kKeyTiles ? in_tiles<kKeyTile>(channel, slot % slots, width)
                                                    : in_tiles<kValueTile>(slot % slots, channel, slots));
  }
  // XOR with this converts a stored byte to its uint8 quantized value, and back.
  uint8_t flip() const { return layout == CacheLayout::kPages ? 0 : kCacheZeroPoint; }

  CacheLayout layout;
  int64_t heads, slots, width;

 private:
  template <int64_t Tile>
  static int64_t in_tiles(int64_t row, int64_t column, int64_t rows) {
    return column / Tile * Tile * rows + row / kBlock * kBlock * Tile + column % Tile / kBlock * kBlock * kBlock +
           row % kBlock / kRun * kBlock * kRun + column % kBlock * kRun + row % kRun;
  }
};

// Checks that `rows`, the quantized uint8 [1, L, G, E] of L new tokens, can be written to `cache`.
Status expect_pages(CacheLayout layout, const TensorType& cache, const TensorType& rows);
// The types must have passed `expect_pages`, and `position` must not be negative. Unless the cache is a ring, rows
// beyond its end are a chunk's padding, and are dropped.
void write_pages(CacheLayout layout, const TensorView& cache, const TensorView& rows, int64_t position, bool ring);
// Copies kBlock slots of one head to row-major int8, with the zero point subtracted. `slot` is a multiple of kBlock.
void read_block(const PageLayout& pages, const uint8_t* cache, int64_t head, int64_t slot, int8_t* rows);

}  // namespace dragonet
