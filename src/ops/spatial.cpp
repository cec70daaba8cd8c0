#include "ops/spatial.h"

namespace dragonet::ops {
namespace {

// This limit keeps a window's sizes times a tensor's sizes within 64 bits.
constexpr int64_t kMaxWindow = 1 << 24;

}  // namespace

Image::Point as_point(const Dims& spatial, int64_t missing) {
  const int count = spatial.size();
  return {count == 3 ? spatial[0] : missing, spatial[count - 2], spatial[count - 1]};
}

Image::Image(const Shape& shape, bool channels_last)
    : batch(shape[0]),
      channels(channels_last ? shape.back() : shape[1]),
      size(as_point(spatial_sizes(shape, channels_last), 1)),
      channel_stride(channels_last ? 1 : pixels()),
      pixel_stride(channels_last ? channels : 1) {}

Status expect_image(const TensorType& type) {
  DGN_REQUIRE(type.rank() == 4 || type.rank() == 5, type, " does not have two or three spatial axes");
  return {};
}

Shape spatial_sizes(const Shape& shape, bool channels_last) {
  return channels_last ? shape.slice(1, shape.size() - 1) : shape.slice(2, shape.size());
}

Shape image_shape(int64_t batch, int64_t channels, const Shape& spatial, bool channels_last) {
  return channels_last ? Shape{batch} + spatial + Shape{channels} : Shape{batch, channels} + spatial;
}

Status Window::validate(const Shape& kernel, bool allow_negative_padding) const {
  const auto within = [&](const Dims& values, int64_t least) {
    return values.size() == kernel.size() &&
           std::ranges::all_of(values, [&](int64_t value) { return value >= least && value <= kMaxWindow; });
  };
  const int64_t least_padding = allow_negative_padding ? -kMaxWindow : 0;
  DGN_REQUIRE(within(kernel, 1) && within(stride, 1) && within(dilation, 1) && within(pad_before, least_padding) &&
                  within(pad_after, least_padding),
              "the kernel, stride, dilation or padding is out of range");
  return {};
}

Result<Shape> Window::output_size(const Shape& input, const Shape& kernel, bool ceil_mode) const {
  DGN_REQUIRE(kernel.size() == input.size(), "the kernel ", kernel, " must have one size for each spatial axis");
  DGN_TRY(validate(kernel));
  Shape output;
  for (int axis = 0; axis < input.size(); ++axis) {
    const int64_t room = input[axis] + pad_before[axis] + pad_after[axis] - extent(axis, kernel[axis]) +
                         (ceil_mode ? stride[axis] - 1 : 0);
    DGN_REQUIRE(room >= 0, "the window is larger than the padded input along spatial axis ", axis);
    const int64_t steps = room / stride[axis];
    output.push_back(ceil_mode && steps * stride[axis] >= input[axis] + pad_before[axis] ? steps : steps + 1);
  }
  return output;
}

Taps Window::taps(int axis, int64_t output, int64_t kernel, int64_t size) const {
  const int64_t origin = output * stride[axis] - pad_before[axis];
  const int64_t gap = dilation[axis];
  return {origin < 0 ? divide_up(-origin, gap) : 0,
          std::min(kernel, divide_up(std::max<int64_t>(size - origin, 0), gap)), origin, gap};
}

std::array<Taps, 3> Window::taps(const Image::Point& output, const Image::Point& kernel,
                                 const Image::Point& size) const {
  const int missing = 3 - stride.size();
  std::array<Taps, 3> all = {Taps{0, 1, 0, 1}};
  for (int axis = missing; axis < 3; ++axis) all[axis] = taps(axis - missing, output[axis], kernel[axis], size[axis]);
  return all;
}

}  // namespace dragonet::ops
