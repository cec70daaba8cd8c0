// A cache of 8-bit codes in pages, uint8 [pages, G, P, E], of which each has P slots for each of G heads. Its first
// pages are a smaller cache of the same kind, so graphs for several context sizes share one without a copy.
#pragma once

#include "base/tensor.h"

namespace dragonet {

// A code is a number of steps plus this.
inline constexpr int kZeroCode = 128;

enum class CacheLayout {
  kRows,   // Not in pages: see base/rows.h.
  kPages,  // A head's page is rows of codes.
  // It is the matrix that queries or attention's weights are multiplied by, as the NPU's matrix unit stores one. Its
  // bytes are signed steps.
  kKeyTiles,
  kValueTiles,
};

inline std::span<const std::string_view> names_of(CacheLayout /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"rows", "pages", "key_tiles", "value_tiles"};
  return kNames;
}

// Where the codes of one head's page lie.
struct PageLayout {
  // A tile is so many columns of the matrix, for all its rows: slots of keys, or channels of values. It is made of
  // blocks of 32 x 32, each stored as [8][32 columns][4 rows].
  static constexpr int64_t kKeyTile = 256, kValueTile = 64, kBlock = 32, kRun = 4;

  PageLayout(CacheLayout own, const Shape& cache) : layout(own), heads(cache[1]), slots(cache[2]), width(cache[3]) {}

  int64_t offset(int64_t head, int64_t slot, int64_t channel) const {
    const int64_t page = (slot / slots * heads + head) * slots * width;
    if (layout == CacheLayout::kPages) return page + slot % slots * width + channel;
    return page + (layout == CacheLayout::kKeyTiles ? in_tiles<kKeyTile>(channel, slot % slots, width)
                                                    : in_tiles<kValueTile>(slot % slots, channel, slots));
  }
  // Turns a stored byte into its code, and back.
  uint8_t flip() const { return layout == CacheLayout::kPages ? 0 : kZeroCode; }

  CacheLayout layout;
  int64_t heads, slots, width;

 private:
  template <int64_t Tile>
  static int64_t in_tiles(int64_t row, int64_t column, int64_t rows) {
    return column / Tile * Tile * rows + row / kBlock * kBlock * Tile + column % Tile / kBlock * kBlock * kBlock +
           row % kBlock / kRun * kBlock * kRun + column % kBlock * kRun + row % kRun;
  }
};

// The rows of new tokens are codes, uint8 [1, L, G, E].
Status expect_pages(CacheLayout layout, const TensorType& cache, const TensorType& rows);
// The types must have passed that, and the position is not negative. Rows beyond the end of a cache that is no ring are
// a chunk's padding, and are dropped.
void write_pages(CacheLayout layout, const TensorView& cache, const TensorView& rows, int64_t position, bool ring);
// The steps of kBlock slots of one head, from a multiple of kBlock on, as rows.
void read_block(const PageLayout& pages, const uint8_t* cache, int64_t head, int64_t slot, int8_t* rows);

}  // namespace dragonet
