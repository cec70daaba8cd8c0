#include "media/image/colours.h"

#include <algorithm>
#include <cmath>

#include "media/image/vectorized.h"

namespace dragonet::image {
namespace {

// Rows are read this many pixels at a time, so that the temporary samples fit on the stack.
constexpr int64_t kRun = 512;

const uint8_t* sample_at(const Plane& plane, int64_t x, int64_t y) {
  return plane.data + y * plane.row_stride + x * plane.pixel_stride;
}

void gather(const uint8_t* __restrict from, int64_t stride, int64_t count, uint8_t* __restrict to) {
  const auto copy = [&](int64_t step) {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i * step];
  };
  // The compiler vectorizes only a constant stride.
  switch (stride) {
    case 1: return copy(1);
    case 2: return copy(2);
    case 3: return copy(3);
    case 4: return copy(4);
    default: return copy(stride);
  }
}

uint8_t to_byte(int32_t fixed) { return static_cast<uint8_t>(std::min(std::max(fixed >> 16, 0), 255)); }

// Rounds as Pillow's alpha_composite does.
void blend_with_white(const uint8_t* __restrict alpha, int64_t count, uint8_t* __restrict colour) {
  for (int64_t i = 0; i < count; ++i) {
    const uint32_t sum = colour[i] * alpha[i] + 255 * (255 - alpha[i]) + 128;
    colour[i] = static_cast<uint8_t>((sum + (sum >> 8)) >> 8);
  }
}

// Uses the weights of BT.601, rounded as in Pillow's conversion to "L".
void replace_red_by_grey(uint8_t* __restrict red, const uint8_t* green, const uint8_t* blue, int64_t count) {
  for (int64_t i = 0; i < count; ++i) red[i] = to_byte(red[i] * 19595 + green[i] * 38470 + blue[i] * 7471 + 0x8000);
}

}  // namespace

Result<ColourReader> ColourReader::of(const Frame& frame) {
  ColourReader reader;
  DGN_LET(reader.samples_, Samples::of(frame));
  reader.factors_ = factors_of(frame.matrix, frame.range);
  return reader;
}

ColourReader::Factors ColourReader::factors_of(YuvMatrix matrix, YuvRange range) {
  // The shares of red and of blue in luma, in the order of YuvMatrix.
  constexpr std::pair<double, double> kShares[] = {{0.299, 0.114}, {0.2126, 0.0722}, {0.2627, 0.0593}};
  const auto [red, blue] = kShares[static_cast<size_t>(matrix)];
  const bool is_limited = range == YuvRange::kLimited;
  const double chroma = is_limited ? 255.0 / 224 : 1;
  const double red_v = 2 * (1 - red) * chroma, blue_u = 2 * (1 - blue) * chroma, green = 1 - red - blue;
  const auto fixed = [](double factor) { return static_cast<int32_t>(std::lround(factor * 65536)); };
  return {.black = is_limited ? 16 : 0,
          .luma = fixed(is_limited ? 255.0 / 219 : 1),
          .red_v = fixed(red_v),
          .green_u = fixed(-blue_u * blue / green),
          .green_v = fixed(-red_v * red / green),
          .blue_u = fixed(blue_u)};
}

// Each chroma sample applies to 2x2 pixels with no interpolation, as in libyuv and OpenCV.
void ColourReader::read_yuv_row(int64_t x, int64_t y, int64_t count, const std::array<uint8_t*, 3>& rgb) const {
  const auto& planes = samples_.planes;
  uint8_t luma[kRun], halved[kRun / 2 + 1], chroma[2][kRun + 2];
  gather(sample_at(planes[0], x, y), planes[0].pixel_stride, count, luma);
  const int64_t pairs = (x % 2 + count + 1) / 2;
  for (size_t c = 0; c < 2; ++c) {
    gather(sample_at(planes[c + 1], x / 2, y / 2), planes[c + 1].pixel_stride, pairs, halved);
    for (int64_t i = 0; i < pairs; ++i) chroma[c][2 * i] = chroma[c][2 * i + 1] = halved[i];
  }
  const Factors factors = factors_;
  const uint8_t *u = chroma[0] + x % 2, *v = chroma[1] + x % 2;
  const auto convert = [&](uint8_t* __restrict red, uint8_t* __restrict green, uint8_t* __restrict blue) {
    for (int64_t i = 0; i < count; ++i) {
      const int32_t light = (luma[i] - factors.black) * factors.luma + 0x8000;
      red[i] = to_byte(light + (v[i] - 128) * factors.red_v);
      green[i] = to_byte(light + (u[i] - 128) * factors.green_u + (v[i] - 128) * factors.green_v);
      blue[i] = to_byte(light + (u[i] - 128) * factors.blue_u);
    }
  };
  convert(rgb[0], rgb[1], rgb[2]);
}

void ColourReader::read_rgb_row(int64_t x, int64_t y, int64_t count, const std::array<uint8_t*, 3>& rgb) const {
  const auto& planes = samples_.planes;
  for (size_t c = 0; c < 3; ++c) gather(sample_at(planes[c], x, y), planes[c].pixel_stride, count, rgb[c]);
  if (samples_.alpha == nullptr) return;
  uint8_t alpha[kRun];
  gather(samples_.alpha + (sample_at(planes[0], x, y) - planes[0].data), planes[0].pixel_stride, count, alpha);
  uint8_t least = 255;
  for (int64_t i = 0; i < count; ++i) least = std::min(least, alpha[i]);
  for (size_t c = 0; c < 3 && least < 255; ++c) blend_with_white(alpha, count, rgb[c]);
}

void ColourReader::read(const Window& window, bool as_grey, uint8_t* planes) const {
  const int64_t width = window.size.width, area = width * window.size.height;
  vectorized([&] {
    for (int64_t y = 0; y < window.size.height; ++y) {
      for (int64_t x = 0; x < width; x += kRun) {
        uint8_t* red = planes + y * width + x;
        const std::array rgb = {red, red + area, red + 2 * area};
        const int64_t count = std::min(kRun, width - x);
        samples_.is_yuv ? read_yuv_row(window.x + x, window.y + y, count, rgb)
                        : read_rgb_row(window.x + x, window.y + y, count, rgb);
      }
    }
    if (as_grey) replace_red_by_grey(planes, planes + area, planes + 2 * area, area);
  });
}

}  // namespace dragonet::image
