#include "ops/pool.h"

#include <cmath>
#include <limits>

namespace dragonet::ops {
namespace {

template <class AnyPool>
Result<Types> with_size(const AnyPool& op, const TensorType& input, const Shape& size) {
  const Image image(input.shape, op.channels_last);
  DGN_REQUIRE(image.pixels() > 0, "the image has no pixels");
  return Types{{op.pooling == Pooling::kArgMax ? DType::kInt64 : input.dtype,
                image_shape(image.batch, image.channels, size, op.channels_last)}};
}

template <class AnyPool>
Status pool(const AnyPool& op, const TensorView& input, const TensorView& output) {
  const Image image(input.shape(), op.channels_last);
  for_each_element(Image(output.shape(), op.channels_last), [&](int64_t n, int64_t c, auto point, int64_t at) {
    const auto [taps, divisor] = op.region(point, image.size);
    double sum = 0;
    double largest = -std::numeric_limits<double>::infinity();
    int64_t largest_at = -1;
    for_each_tap(taps, [&](const Image::Point& /*tap*/, const Image::Point& position) {
      const double value = input.get(image.offset(n, c, image.pixel(position)));
      sum += value;
      if (value > largest || std::isnan(value) || largest_at < 0) {
        largest = value;
        largest_at = image.pixel(position);
      }
    });
    if (op.pooling == Pooling::kArgMax) return output.set_integer(at, largest_at);
    output.set(at, op.pooling == Pooling::kMax ? largest : sum / divisor);
  });
  return {};
}

}  // namespace

std::string_view Pool::name() const {
  return std::array{"avg_pool", "max_pool", "argmax_pool"}[static_cast<size_t>(pooling)];
}

Result<Types> Pool::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_TRY(expect_image(inputs[0]));
  DGN_LET(const Shape size, window.output_size(spatial_sizes(inputs[0].shape, channels_last), kernel, ceil_mode));
  return with_size(*this, inputs[0], size);
}

Pool::Region Pool::region(const Image::Point& output, const Image::Point& input_size) const {
  const auto extent = as_point(kernel, 1);
  const auto after = as_point(window.pad_after, 0);
  Region region{window.taps(output, extent, input_size), 1};
  for (int axis = 0; axis < 3; ++axis) {
    // The part of a ceil_mode window that overhangs the padding is never counted.
    const int64_t padded = std::min(extent[axis], input_size[axis] + after[axis] - region.taps[axis].origin);
    region.divisor *= static_cast<double>(count_padding ? padded : region.taps[axis].count());
  }
  if (divisor != 0) region.divisor = static_cast<double>(divisor);
  return region;
}

Status Pool::evaluate(Views inputs, Views outputs) const { return pool(*this, inputs[0], outputs[0]); }

double Pool::work(TypeList /*inputs*/, TypeList outputs) const {
  auto work = static_cast<double>(outputs[0].elements());
  for (const int64_t size : kernel) work *= static_cast<double>(size);
  return work;
}

std::string_view AdaptivePool::name() const {
  return std::array{"adaptive_avg_pool", "adaptive_max_pool", "adaptive_argmax_pool"}[static_cast<size_t>(pooling)];
}

Result<Types> AdaptivePool::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_TRY(expect_image(inputs[0]));
  // The limit of 2^24 keeps the multiplications in `region` within 64 bits.
  DGN_REQUIRE(size.size() == inputs[0].rank() - 2 && std::ranges::max(size) <= 1 << 24, "the output size ", size,
              " must have one entry of at most 2^24 for each spatial axis");
  return with_size(*this, inputs[0], size);
}

Pool::Region AdaptivePool::region(const Image::Point& output, const Image::Point& input_size) const {
  const auto parts = as_point(size, 1);
  Pool::Region region{{}, 1};
  for (int axis = 0; axis < 3; ++axis) {
    region.taps[axis] = {output[axis] * input_size[axis] / parts[axis],
                         divide_up((output[axis] + 1) * input_size[axis], parts[axis]), 0, 1};
    region.divisor *= static_cast<double>(region.taps[axis].count());
  }
  return region;
}

Status AdaptivePool::evaluate(Views inputs, Views outputs) const { return pool(*this, inputs[0], outputs[0]); }

void add_pool(OpRegistry& registry) {
  for (const Pooling pooling : {Pooling::kAverage, Pooling::kMax, Pooling::kArgMax}) {
    registry.add(Pool{pooling});
    registry.add(AdaptivePool{pooling});
  }
}

}  // namespace dragonet::ops
