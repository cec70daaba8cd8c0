#include "base/pages.h"

#include <cstring>

namespace dragonet {

Status expect_pages(CacheLayout layout, const TensorType& cache, const TensorType& rows) {
  const bool is_tiled = layout != CacheLayout::kPages;
  DGN_REQUIRE(cache.rank() == 4 && rows.rank() == 4 && cache.dtype == DType::kUInt8 && rows.dtype == DType::kUInt8 &&
                  cache.elements() > 0 && rows.shape[0] == 1 && rows.shape[2] == cache.shape[1] &&
                  rows.shape[3] == cache.shape[3] &&
                  cache.shape[2] % (is_tiled ? PageLayout::kKeyTile : PageLayout::kBlock) == 0 &&
                  (!is_tiled || cache.shape[3] % PageLayout::kValueTile == 0),
              "rows of type ", rows, " do not match the cache ", cache);
  return {};
}

void write_pages(CacheLayout layout, const TensorView& cache, const TensorView& rows, int64_t position, bool ring) {
  constexpr int64_t kBlock = PageLayout::kBlock;
  constexpr int64_t kRun = PageLayout::kRun;
  const PageLayout pages(layout, cache.shape());
  const int64_t slots = cache.shape()[0] * pages.slots;
  const int64_t count = ring ? rows.shape()[1] : std::min(rows.shape()[1], slots - position);
  const uint8_t* from = rows.as<uint8_t>();
  for (int64_t row = 0; row < count * pages.heads; ++row, from += pages.width) {
    const int64_t slot = (position % slots + row / pages.heads) % slots;
    uint8_t* const first = cache.as<uint8_t>() + pages.offset(row % pages.heads, slot, 0);
    if (layout == CacheLayout::kPages) {
      std::memmove(first, from, pages.width);
      continue;
    }
    for (int64_t channel = 0; channel < pages.width; channel += kBlock) {
      uint8_t* const to = first + pages.offset(0, 0, channel);
      if (layout == CacheLayout::kValueTiles) {
        for (int64_t i = 0; i < kBlock; ++i) to[i * kRun] = from[channel + i] ^ kCacheZeroPoint;
        continue;
      }
      for (int64_t i = 0; i < kBlock; i += kRun) {
        uint32_t run = 0;
        std::memcpy(&run, from + channel + i, kRun);
        run ^= 0x01010101U * kCacheZeroPoint;
        std::memcpy(to + i * kBlock, &run, kRun);
      }
    }
  }
}

void read_block(const PageLayout& pages, const uint8_t* cache, int64_t head, int64_t slot, int8_t* rows) {
  constexpr int64_t kBlock = PageLayout::kBlock;
  constexpr int64_t kRun = PageLayout::kRun;
  const int64_t width = pages.width;
  const uint8_t* const first = cache + pages.offset(head, slot, 0);
  if (pages.layout == CacheLayout::kPages) {
    std::transform(first, first + kBlock * width, rows, [](uint8_t value) { return value - kCacheZeroPoint; });
    return;
  }
  for (int64_t channel = 0; channel < width; channel += kBlock) {
    const uint8_t* from = first + pages.offset(0, 0, channel);
    for (int64_t run = 0; run < kBlock; run += kRun, from += kBlock * kRun) {
      if (pages.layout == CacheLayout::kKeyTiles) {
        for (int64_t i = 0; i < kBlock; ++i) std::memcpy(rows + i * width + channel + run, from + i * kRun, kRun);
        continue;
      }
      // The copy goes through a local array, which nothing can alias, so that the compiler vectorizes it.
      std::array<std::array<uint8_t, kBlock>, kRun> apart;  // NOLINT(cppcoreguidelines-pro-type-member-init)
      for (int64_t i = 0; i < kBlock; ++i) {
        apart[0][i] = from[i * kRun];
        apart[1][i] = from[i * kRun + 1];
        apart[2][i] = from[i * kRun + 2];
        apart[3][i] = from[i * kRun + 3];
      }
      for (int64_t i = 0; i < kRun; ++i) std::memcpy(rows + (run + i) * width + channel, apart[i].data(), kBlock);
    }
  }
}

}  // namespace dragonet
