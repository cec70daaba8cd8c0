// A picture in the caller's memory, as a camera or a decoder leaves it.
#pragma once

#include <array>
#include <span>

#include "base/result.h"

namespace dragonet::image {

// These three enums have the C API's numbers.
enum class PixelFormat {
  kRgba,  // Alpha is not premultiplied. Transparent pixels are blended with white.
  kBgra,
  kRgbx,  // The fourth byte is ignored.
  kBgrx,
  kRgb,
  kBgr,
  kGrey,
  kYuv420,  // Three planes, of which U and V have half the width and height, rounded up.
  kNv21,    // This and the next two are YUV 4:2:0 in one buffer.
  kNv12,
  kI420,
  kRgbPlanes,
};
enum class YuvMatrix { kBt601, kBt709, kBt2020 };
enum class YuvRange { kFull, kLimited };

std::span<const std::string_view> names_of(PixelFormat tag);
std::span<const std::string_view> names_of(YuvMatrix tag);
std::span<const std::string_view> names_of(YuvRange tag);

struct Size {
  int64_t width = 0, height = 0;

  bool operator==(const Size&) const = default;
};

std::string to_string(Size size);
// Refuses a size that is empty or beyond the limits.
Status check_size(Size size, const char* what);

struct Plane {
  const uint8_t* data = nullptr;
  int64_t bytes = 0;
  int64_t row_stride = 0, pixel_stride = 0;  // In bytes. 0 means that there are no gaps.
};

struct Frame {
  PixelFormat format = PixelFormat::kRgba;
  Size size;  // The size before rotation.
  std::array<Plane, 3> planes;
  int rotation = 0;       // The degrees by which it must be turned clockwise to be upright.
  bool mirrored = false;  // Left and right are swapped after turning.
  YuvMatrix matrix = YuvMatrix::kBt601;
  YuvRange range = YuvRange::kFull;

  // Whether the upright x axis is the stored y axis, and whether each upright axis is reversed in storage.
  bool is_sideways() const { return rotation % 180 != 0; }
  bool reverses_x() const { return (rotation == 90 || rotation == 180) != mirrored; }
  bool reverses_y() const { return rotation >= 180; }
  Size upright_size() const { return is_sideways() ? Size{size.height, size.width} : size; }

  // Checks the size and the rotation, and reads no plane.
  Status validate_geometry() const;
  // Also checks that every pixel lies within its plane's bytes.
  Status validate() const;
};

// Where a frame's samples are, whatever its format: R, G and B, or Y, U and V. All strides are filled in.
struct Samples {
  std::array<Plane, 3> planes;
  const uint8_t* alpha = nullptr;  // Null if there is no alpha. It has the first plane's strides.
  bool is_yuv = false;

  static Result<Samples> of(const Frame& frame);
};

}  // namespace dragonet::image
