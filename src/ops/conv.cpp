#include "ops/conv.h"

namespace dragonet::ops {
namespace {

Status expect_filters(const Conv& conv, TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 3, 4));
  DGN_TRY(expect_image(inputs[0]));
  DGN_REQUIRE(inputs[kWeight].rank() == inputs[0].rank(), "the weight must have as many axes as the input");
  const Image image(inputs[0].shape, conv.channels_last);
  const Image filters(inputs[kWeight].shape, conv.channels_last);
  DGN_REQUIRE(conv.groups > 0 && image.channels % conv.groups == 0 && filters.batch % conv.groups == 0 &&
                  filters.channels == image.channels / conv.groups,
              "the channels of the input and the weight do not divide into ", conv.groups, " groups");
  return {};
}

Result<Types> with_size(const Conv& conv, TypeList inputs, const Shape& spatial) {
  const int64_t channels = inputs[kWeight].shape[0];
  return infer_epilogue(inputs, image_shape(inputs[0].shape[0], channels, spatial, conv.channels_last), channels,
                        conv.activation);
}

// `for_each_source(point, add)` calls `add(tap, position)` for each input pixel that the output at `point` depends on.
Status accumulate(const Conv& conv, Views inputs, const TensorView& output, auto for_each_source) {
  const Image image(inputs[0].shape(), conv.channels_last);
  const Image filters(inputs[kWeight].shape(), conv.channels_last);
  const auto activate = conv.activation.bind();
  for_each_element(Image(output.shape(), conv.channels_last), [&](int64_t n, int64_t filter, auto point, int64_t at) {
    const int64_t first_channel = filter / (filters.batch / conv.groups) * filters.channels;
    double sum = inputs[kBias].get(filter) + (inputs.size() > kResidual ? inputs[kResidual].get(at) : 0);
    for_each_source(point, [&](const Image::Point& tap, const Image::Point& position) {
      const int64_t x = image.offset(n, first_channel, image.pixel(position));
      const int64_t w = filters.offset(filter, 0, filters.pixel(tap));
      for (int64_t c = 0; c < filters.channels; ++c) {
        sum += inputs[0].get(x + c * image.channel_stride) * inputs[kWeight].get(w + c * filters.channel_stride);
      }
    });
    output.set(at, activate(sum));
  });
  return {};
}

}  // namespace

Result<Types> Conv::infer(TypeList inputs) const {
  DGN_TRY(expect_filters(*this, inputs));
  DGN_LET(const Shape size, window.output_size(spatial_sizes(inputs[0].shape, channels_last),
                                               spatial_sizes(inputs[kWeight].shape, channels_last)));
  return with_size(*this, inputs, size);
}

Status Conv::evaluate(Views inputs, Views outputs) const {
  const auto size = Image(inputs[0].shape(), channels_last).size;
  const auto kernel = Image(inputs[kWeight].shape(), channels_last).size;
  return accumulate(*this, inputs, outputs[0],
                    [&](const Image::Point& point, auto add) { for_each_tap(window.taps(point, kernel, size), add); });
}

double Conv::work(TypeList inputs, TypeList outputs) {
  const Shape& weight = inputs[kWeight].shape;
  return static_cast<double>(outputs[0].elements()) * static_cast<double>(weight.slice(1, weight.size()).product());
}

Result<Types> ConvTranspose::infer(TypeList inputs) const {
  DGN_TRY(expect_filters(*this, inputs));
  const Shape kernel = spatial_sizes(inputs[kWeight].shape, channels_last);
  DGN_TRY(window.validate(kernel, true));
  Shape size = spatial_sizes(inputs[0].shape, channels_last);
  for (int axis = 0; axis < size.size(); ++axis) {
    size[axis] = (size[axis] - 1) * window.stride[axis] + window.extent(axis, kernel[axis]) - window.pad_before[axis] -
                 window.pad_after[axis];
  }
  return with_size(*this, inputs, size);
}

Status ConvTranspose::evaluate(Views inputs, Views outputs) const {
  const auto size = Image(inputs[0].shape(), channels_last).size;
  const Image filters(inputs[kWeight].shape(), channels_last);
  const auto stride = as_point(window.stride, 1);
  const auto dilation = as_point(window.dilation, 1);
  const auto crop = as_point(window.pad_before, 0);
  return accumulate(*this, inputs, outputs[0], [&](const Image::Point& point, auto add) {
    for (int64_t index = 0; index < filters.pixels(); ++index) {
      const Image::Point tap = filters.point(index);
      Image::Point source{};
      bool lands = true;
      for (int axis = 0; axis < 3 && lands; ++axis) {
        const int64_t origin = point[axis] + crop[axis] - tap[axis] * dilation[axis];
        source[axis] = origin / stride[axis];
        lands = origin >= 0 && origin % stride[axis] == 0 && source[axis] < size[axis];
      }
      if (lands) add(tap, source);
    }
  });
}

void add_conv(OpRegistry& registry) {
  registry.add<Conv>();
  registry.add<ConvTranspose>();
}

}  // namespace dragonet::ops
