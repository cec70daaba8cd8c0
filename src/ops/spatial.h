// Helpers for convolution, pooling and resizing: images with two or three spatial axes, and sliding windows. The front
// end gives a one-dimensional signal a height of 1.
#pragma once

#include <array>

#include "ops/op.h"

namespace dragonet::ops {

// An image's sizes and strides. There are always three spatial axes, and a 2-D image has a depth of 1.
struct Image {
  using Point = std::array<int64_t, 3>;

  // `shape` is [N, C, spatial...] or, with `channels_last`, [N, spatial..., C].
  Image(const Shape& shape, bool channels_last);

  int64_t pixels() const { return size[0] * size[1] * size[2]; }
  Point point(int64_t pixel) const { return {pixel / size[2] / size[1], pixel / size[2] % size[1], pixel % size[2]}; }
  int64_t pixel(const Point& at) const { return (at[0] * size[1] + at[1]) * size[2] + at[2]; }
  int64_t offset(int64_t n, int64_t channel, int64_t pixel) const {
    return n * channels * pixels() + channel * channel_stride + pixel * pixel_stride;
  }

  int64_t batch, channels;
  Point size{};
  int64_t channel_stride, pixel_stride;
};

Status expect_image(const TensorType& type);
Shape spatial_sizes(const Shape& shape, bool channels_last);
Shape image_shape(int64_t batch, int64_t channels, const Shape& spatial, bool channels_last);

// A tap is one position in a kernel. These are a window's taps along one axis that fall inside the image: from `first`
// up to `last`. A tap reads the input at origin + tap * dilation.
struct Taps {
  int64_t first, last, origin, dilation;

  int64_t count() const { return std::max<int64_t>(last - first, 0); }
  int64_t position(int64_t tap) const { return origin + tap * dilation; }
};

// The geometry of a sliding window. Each member has one entry for each spatial axis.
struct Window {
  Dims stride, dilation, pad_before, pad_after;

  void fields(auto& field) {
    field("stride", stride);
    field("dilation", dilation);
    field("pad_before", pad_before);
    field("pad_after", pad_after);
  }

  Status validate(const Shape& kernel, bool allow_negative_padding = false) const;
  int64_t extent(int axis, int64_t kernel) const { return (kernel - 1) * dilation[axis] + 1; }
  // Returns whether each output pixel reads just the input pixel at its own position, as in a linear layer.
  bool is_pointwise(const Shape& kernel) const {
    return kernel.all_are(1) && stride.all_are(1) && pad_before.all_are(0) && pad_after.all_are(0);
  }
  // With `ceil_mode`, a last window that overhangs the padding counts too, unless it starts in the padding.
  Result<Shape> output_size(const Shape& input, const Shape& kernel, bool ceil_mode = false) const;
  Taps taps(int axis, int64_t output, int64_t kernel, int64_t size) const;
  // Returns the taps along each of an Image's three axes.
  std::array<Taps, 3> taps(const Image::Point& output, const Image::Point& kernel, const Image::Point& size) const;
};

// Calls `visit(tap, position)` for each tap, with its Points in the kernel and in the image.
void for_each_tap(const std::array<Taps, 3>& taps, auto visit) {
  for (int64_t z = taps[0].first; z < taps[0].last; ++z) {
    for (int64_t y = taps[1].first; y < taps[1].last; ++y) {
      for (int64_t x = taps[2].first; x < taps[2].last; ++x) {
        visit(Image::Point{z, y, x}, Image::Point{taps[0].position(z), taps[1].position(y), taps[2].position(x)});
      }
    }
  }
}

// Calls `visit(n, channel, point, offset)` for each element.
void for_each_element(const Image& image, auto visit) {
  for (int64_t n = 0; n < image.batch; ++n) {
    for (int64_t pixel = 0; pixel < image.pixels(); ++pixel) {
      const Image::Point point = image.point(pixel);
      for (int64_t c = 0; c < image.channels; ++c) visit(n, c, point, image.offset(n, c, pixel));
    }
  }
}

// Converts two or three spatial values to a Point. A 2-D image gets `missing` for its depth.
Image::Point as_point(const Dims& spatial, int64_t missing);

}  // namespace dragonet::ops
