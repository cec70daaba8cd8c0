// Limits on a photo or a tiling. SECURITY.md lists these with the limits in base/limits.h.
#pragma once

#include <cstdint>

namespace dragonet::image {

// A phone's camera has up to 200 million pixels.
inline constexpr int64_t kMaxImagePixels = int64_t{1} << 28;
inline constexpr int64_t kMaxImageSide = int64_t{1} << 20;
// Tiles for one photo in a vision-language model. Real models use up to 40.
inline constexpr int64_t kMaxTiles = 256;
inline constexpr int64_t kMaxTileLayouts = 2048;

}  // namespace dragonet::image
