// Converts the C API's frame to the runtime's.
#pragma once

#include "c_api/support.h"
#include "media/image/frame.h"

namespace dragonet::c_api {

// The result is a view of the same pixels. The code that reads them checks the sizes.
inline Result<image::Frame> to_frame(const dragonet_frame* given) {
  DGN_TRY(expect_struct(given, "frame"));
  image::Frame frame{
      .size = {given->width, given->height}, .rotation = given->rotation, .mirrored = given->mirrored != 0};
  DGN_TRY(read_choice(given->format, "pixel format", frame.format));
  DGN_TRY(read_choice(given->matrix, "YUV matrix", frame.matrix));
  DGN_TRY(read_choice(given->range, "YUV range", frame.range));
  for (size_t i = 0; i < frame.planes.size(); ++i) {
    const dragonet_plane& plane = given->planes[i];
    frame.planes[i] = {static_cast<const uint8_t*>(plane.data),
                       static_cast<int64_t>(std::min<uint64_t>(plane.bytes, INT64_MAX)), plane.row_stride,
                       plane.pixel_stride};
  }
  return frame;
}

}  // namespace dragonet::c_api
