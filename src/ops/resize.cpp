#include "ops/resize.h"

#include <cmath>

namespace dragonet::ops {

double cubic_weight(double distance) {
  constexpr double kA = -0.75;
  const double x = std::fabs(distance);
  return x <= 1 ? ((kA + 2) * x - (kA + 3)) * x * x + 1 : (((x - 5) * x + 8) * x - 4) * kA;
}

double blended(const TensorView& x, const Image& image, int64_t n, int64_t channel,
               const std::array<Resize::Blend, 3>& blends) {
  std::array<Taps, 3> taps{};
  for (int axis = 0; axis < 3; ++axis) taps[axis].last = blends[axis].count;
  double sum = 0;
  for_each_tap(taps, [&](const Image::Point& tap, const Image::Point& /*position*/) {
    const int64_t pixel =
        image.pixel({blends[0].position[tap[0]], blends[1].position[tap[1]], blends[2].position[tap[2]]});
    sum += x.get(image.offset(n, channel, pixel)) * blends[0].weight[tap[0]] * blends[1].weight[tap[1]] *
           blends[2].weight[tap[2]];
  });
  return sum;
}

template <class Real>
Resize::Blend Resize::blend(int axis, int64_t output, int64_t input_size) const {
  const auto inside = [&](Real position) {
    return std::min(static_cast<int64_t>(std::clamp<Real>(position, 0, static_cast<Real>(input_size))), input_size - 1);
  };
  const auto at = static_cast<Real>(output);
  Real ratio = scales.empty() ? static_cast<Real>(input_size) / static_cast<Real>(size[axis])
                              : static_cast<Real>(1 / scales[axis]);
  if (align_corners) ratio = size[axis] > 1 ? static_cast<Real>(input_size - 1) / static_cast<Real>(size[axis] - 1) : 0;
  constexpr Real kHalf = 0.5;
  if (mode == Interpolation::kNearest) return {1, {inside(at * ratio)}};
  if (mode == Interpolation::kNearestExact) return {1, {inside((at + kHalf) * ratio)}};

  Real source = align_corners ? at * ratio : (at + kHalf) * ratio - kHalf;
  if (mode == Interpolation::kLinear) source = std::max<Real>(source, 0);
  const Real left = std::floor(source);
  const double t = source - left;
  if (mode == Interpolation::kLinear) return {2, {inside(left), inside(left + 1)}, {1 - t, t}};
  return {4,
          {inside(left - 1), inside(left), inside(left + 1), inside(left + 2)},
          {cubic_weight(t + 1), cubic_weight(t), cubic_weight(1 - t), cubic_weight(2 - t)}};
}

template Resize::Blend Resize::blend<float>(int, int64_t, int64_t) const;

Result<Types> Resize::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_TRY(expect_image(inputs[0]));
  const Image image(inputs[0].shape, channels_last);
  DGN_REQUIRE(size.size() == inputs[0].rank() - 2 && image.pixels() > 0, "the image must have pixels, and the size ",
              size, " one entry for each spatial axis");
  DGN_REQUIRE(scales.empty() || std::ssize(scales) == size.size(),
              "there must be one scale for each spatial axis, or none");
  for (const double scale : scales) DGN_REQUIRE(scale > 1e-12 && scale < 1e12, "the scale ", scale, " is out of range");
  return Types{{inputs[0].dtype, image_shape(image.batch, image.channels, size, channels_last)}};
}

Status Resize::evaluate(Views inputs, Views outputs) const {
  const TensorView& x = inputs[0];
  const Image image(x.shape(), channels_last);
  const int missing = 3 - size.size();
  for_each_element(Image(outputs[0].shape(), channels_last), [&](int64_t n, int64_t c, auto point, int64_t at) {
    std::array<Blend, 3> blends;
    for (int axis = missing; axis < 3; ++axis) {
      blends[axis] = x.type.dtype == DType::kFloat64 && mode >= Interpolation::kLinear
                         ? blend<double>(axis - missing, point[axis], image.size[axis])
                         : blend<float>(axis - missing, point[axis], image.size[axis]);
    }
    const double sum = blended(x, image, n, c, blends);
    outputs[0].set(at, is_float(x.type.dtype) ? sum : std::nearbyint(sum));
  });
  return {};
}

void add_resize(OpRegistry& registry) { registry.add<Resize>(); }

}  // namespace dragonet::ops
