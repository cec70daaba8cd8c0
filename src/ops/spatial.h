// What convolution, pooling and resizing share: images with two or three spatial axes, and sliding windows.
// The front end gives a one-dimensional signal a height of 1.
#pragma once

#include <array>

#include "ops/op.h"

namespace dragonet::ops {

// An image's sizes and strides, always with three spatial axes: a flat one has a depth of 1.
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

// The taps of a window, along one axis, that fall inside the image: `first` up to `last`, at origin + tap * dilation.
struct Taps {
  int64_t first, last, origin, dilation;

  int64_t count() const { return std::max<int64_t>(last - first, 0); }
  int64_t position(int64_t tap) const { return origin + tap * dilation; }
};

// Each member has one entry per spatial axis.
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
  // With `ceil_mode`, a last window that overhangs the padding counts too, unless it starts inside it.
  Result<Shape> output_size(const Shape& input, const Shape& kernel, bool ceil_mode = false) const;
  Taps taps(int axis, int64_t output, int64_t kernel, int64_t size) const;
  // The taps along each of an Image's three axes.
  std::array<Taps, 3> taps(const Image::Point& output, const Image::Point& kernel, const Image::Point& size) const;
};

// Calls `visit(tap, position)` with the Points of each tap.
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

// Two or three spatial values as a Point, with `missing` for the depth of a flat image.
Image::Point as_point(const Dims& spatial, int64_t missing);

}  // namespace dragonet::ops
