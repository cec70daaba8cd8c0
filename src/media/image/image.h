// Upright 8-bit pictures that own their pixels: how a frame becomes one, and how one becomes a tensor.
#pragma once

#include <vector>

#include "base/tensor.h"
#include "media/image/colours.h"
#include "media/image/filters.h"

namespace dragonet::image {

// Copies share the pixels.
struct Image {
  Size size;
  int channels = 3;  // Or 1, for grey.
  Buffer pixels;     // One dense plane for each channel.

  uint8_t* plane(int channel) const { return pixels.as<uint8_t>() + channel * size.width * size.height; }
  Frame frame() const;
};

// The upright frame is resized to `size`, and `window` is cut from that. Where the window reaches beyond the picture,
// it has the colour `fill`.
struct Resize {
  Size size;
  Window window{0, 0, size};
  Resampling resampling;
  std::array<uint8_t, 3> fill{};
  int channels = 3;
};

// Reads only the pixels that the window needs, a strip at a time. The result matches the library that `resampling`
// names, byte for byte.
Result<Image> resize(const Frame& frame, const Resize& how, const MemoryBudget& memory);
Result<Image> upright_copy(const Frame& frame, const MemoryBudget& memory);
// Returns a hash of the upright size and RGB pixels. It does not depend on the format, the strides or the rotation.
Result<uint64_t> content_hash(const Frame& frame, const MemoryBudget& memory);

// A sample becomes (sample / 255 - mean) / std. Each list has a value for every channel, or one for all.
struct Normalization {
  std::vector<double> mean{0}, std{1};

  Status validate(int channels) const;
  float mean_of(int channel) const { return static_cast<float>(mean[mean.size() > 1 ? channel : 0]); }
  float std_of(int channel) const { return static_cast<float>(std[std.size() > 1 ? channel : 0]); }
  // Writes the window, which lies within the image, as [channels, height, width] of any float dtype.
  Status write(const Image& image, const Window& window, const TensorView& to) const;

  void fields(auto& field) {
    field("mean", mean);
    field("std", std);
  }
};

}  // namespace dragonet::image
