#pragma once

#include "convert.h"
#include "media/image/frame.h"

namespace dragonet::python {

// A view of uint8 [height, width, 3], as photos.rgb_pixels gives.
image::Frame frame_from(const Array& pixels);

}  // namespace dragonet::python
