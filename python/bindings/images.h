#pragma once

#include "convert.h"
#include "media/image/frame.h"

namespace dragonet::python {

// Returns a view of uint8 pixels of shape [height, width, 3], as photos.rgb_pixels gives them.
image::Frame frame_from(const Array& pixels);
std::vector<image::Frame> frames_from(const std::vector<Array>& photos);

}  // namespace dragonet::python
