// Reads any frame's pixels as planes of 8-bit RGB or grey.
#pragma once

#include "media/image/frame.h"

namespace dragonet::image {

// A rectangle of pixels.
struct Window {
  int64_t x = 0, y = 0;
  Size size;
};

class ColourReader {
 public:
  static Result<ColourReader> of(const Frame& frame);

  // Writes a window of the frame, before any rotation, to three consecutive dense planes. With `as_grey`, the first
  // plane is grey, and the others are scratch.
  void read(const Window& window, bool as_grey, uint8_t* planes) const;

 private:
  // The factors from YUV to RGB, in units of 2^-16.
  struct Factors {
    int32_t black, luma, red_v, green_u, green_v, blue_u;
  };

  static Factors factors_of(YuvMatrix matrix, YuvRange range);
  void read_yuv_row(int64_t x, int64_t y, int64_t count, const std::array<uint8_t*, 3>& rgb) const;
  void read_rgb_row(int64_t x, int64_t y, int64_t count, const std::array<uint8_t*, 3>& rgb) const;

  Samples samples_;
  Factors factors_{};
};

}  // namespace dragonet::image
