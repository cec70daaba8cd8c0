#include "media/image/frame.h"

#include <algorithm>

#include "media/image/limits.h"

namespace dragonet::image {
namespace {

// A format with interleaved channels: the bytes in a pixel, and each channel's offset within them.
struct Packing {
  int bytes;
  std::array<int, 3> rgb;
  bool has_alpha = false;
};

// In the order of PixelFormat.
constexpr Packing kPackings[] = {{4, {0, 1, 2}, true}, {4, {2, 1, 0}, true}, {4, {0, 1, 2}}, {4, {2, 1, 0}},
                                 {3, {0, 1, 2}},       {3, {2, 1, 0}},       {1, {0, 0, 0}}};

// Fills in the strides. The last row needs no padding, as Android's buffers have none there.
Result<Plane> checked_plane(Plane plane, Size size, int pixel_bytes, const char* name) {
  DGN_REQUIRE(plane.data != nullptr, "the frame's ", name, " has no data");
  DGN_REQUIRE(std::min(plane.row_stride, plane.pixel_stride) >= 0 &&
                  std::max(plane.row_stride, plane.pixel_stride) <= INT32_MAX,
              "a stride of the frame's ", name, " is negative or over 2 GB");
  if (plane.pixel_stride == 0) plane.pixel_stride = pixel_bytes;
  if (plane.row_stride == 0) plane.row_stride = size.width * plane.pixel_stride;
  const int64_t row_bytes = (size.width - 1) * plane.pixel_stride + pixel_bytes;
  DGN_REQUIRE(plane.pixel_stride >= pixel_bytes && plane.row_stride >= row_bytes && plane.row_stride <= INT32_MAX,
              "the frame's ", name, " has a pixel stride of ", plane.pixel_stride, " and a row stride of ",
              plane.row_stride, ", which do not fit rows of ", size.width, " pixels of ", pixel_bytes,
              " bytes; give both in bytes");
  const int64_t needed = (size.height - 1) * plane.row_stride + row_bytes;
  DGN_REQUIRE(plane.bytes >= needed, "the frame's ", name, " has ", plane.bytes, " bytes, but ", size,
              " pixels with a row stride of ", plane.row_stride, " take ", needed,
              "; check the format, and give the size from before the rotation");
  return plane;
}

Plane from_offset(Plane plane, int64_t offset) {
  offset = std::min(offset, plane.bytes);
  plane.data += offset;
  plane.bytes -= offset;
  return plane;
}

// Returns the three planes of a format that stores chroma after luma in one buffer.
std::array<Plane, 3> planes_in_one_buffer(PixelFormat format, const Plane& luma, int64_t height) {
  Plane chroma = from_offset(luma, luma.row_stride * height);
  if (format == PixelFormat::kI420) {
    chroma.row_stride = (luma.row_stride + 1) / 2;
    return {luma, chroma, from_offset(chroma, chroma.row_stride * ((height + 1) / 2))};
  }
  chroma.row_stride += luma.row_stride % 2;
  chroma.pixel_stride = 2;
  if (format == PixelFormat::kNv12) return {luma, chroma, from_offset(chroma, 1)};
  return {luma, from_offset(chroma, 1), chroma};
}

}  // namespace

std::span<const std::string_view> names_of(PixelFormat /*tag*/) {
  static constexpr std::string_view kNames[] = {"rgba", "bgra",   "rgbx", "bgrx", "rgb",  "bgr",
                                                "grey", "yuv420", "nv21", "nv12", "i420", "rgb_planes"};
  return kNames;
}

std::span<const std::string_view> names_of(YuvMatrix /*tag*/) {
  static constexpr std::string_view kNames[] = {"bt601", "bt709", "bt2020"};
  return kNames;
}

std::span<const std::string_view> names_of(YuvRange /*tag*/) {
  static constexpr std::string_view kNames[] = {"full", "limited"};
  return kNames;
}

std::string to_string(Size size) { return cat(size.width, "x", size.height); }

Status check_size(Size size, const char* what) {
  DGN_REQUIRE(size.width > 0 && size.height > 0, what, " is ", size, ", and so has no pixels");
  DGN_REQUIRE(std::max(size.width, size.height) <= kMaxImageSide && size.width * size.height <= kMaxImagePixels, what,
              " is ", size, ", and the limits are ", kMaxImagePixels, " pixels, and ", kMaxImageSide, " on a side");
  return {};
}

Status Frame::validate_geometry() const {
  DGN_REQUIRE(rotation >= 0 && rotation < 360 && rotation % 90 == 0,
              "the frame's rotation must be 0, 90, 180 or 270 degrees, not ", rotation);
  return check_size(size, "the frame");
}

Status Frame::validate() const {
  DGN_TRY(Samples::of(*this));
  return {};
}

Result<Samples> Samples::of(const Frame& frame) {
  DGN_TRY(frame.validate_geometry());
  if (frame.format <= PixelFormat::kGrey) {
    const auto& [bytes, rgb, has_alpha] = kPackings[static_cast<size_t>(frame.format)];
    DGN_LET(const Plane pixels, checked_plane(frame.planes[0], frame.size, bytes, "buffer"));
    return Samples{{from_offset(pixels, rgb[0]), from_offset(pixels, rgb[1]), from_offset(pixels, rgb[2])},
                   has_alpha ? pixels.data + 3 : nullptr};
  }
  Samples samples{.planes = frame.planes, .is_yuv = frame.format != PixelFormat::kRgbPlanes};
  const auto names = samples.is_yuv ? std::array{"Y plane", "U plane", "V plane"}
                                    : std::array{"red plane", "green plane", "blue plane"};
  DGN_LET(samples.planes[0], checked_plane(frame.planes[0], frame.size, 1, names[0]));
  if (samples.is_yuv && frame.format != PixelFormat::kYuv420) {
    DGN_REQUIRE(samples.planes[0].pixel_stride == 1, "the pixel stride of an NV21, NV12 or I420 frame must be 1");
    samples.planes = planes_in_one_buffer(frame.format, samples.planes[0], frame.size.height);
  }
  const Size size = samples.is_yuv ? Size{(frame.size.width + 1) / 2, (frame.size.height + 1) / 2} : frame.size;
  for (size_t i = 1; i < 3; ++i) {
    DGN_LET(samples.planes[i], checked_plane(samples.planes[i], size, 1, names[i]));
  }
  return samples;
}

}  // namespace dragonet::image
