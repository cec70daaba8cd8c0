#include "ops/grid_sample.h"

#include <cmath>

namespace dragonet::ops {
namespace {

// Clamps or reflects a position into the image, unless the padding mode is zeros.
double folded(const GridSample& op, double position, double size) {
  if (op.outside == Outside::kZeros) return position;
  if (op.outside == Outside::kReflection) {
    const double edge = op.align_corners ? 0 : -0.5;
    const double span = size - 1 - 2 * edge;
    position = span > 0 ? edge + span - std::fabs(std::fmod(std::fabs(position - edge), 2 * span) - span) : 0;
  }
  return position > 0 ? std::min(position, size - 1) : 0;
}

// Returns the pixels along one axis that a coordinate interpolates between, leaving out those outside the image.
Resize::Blend blend_at(const GridSample& op, double coordinate, int64_t length, bool is_fp32) {
  const auto size = static_cast<double>(length);
  double position = op.align_corners ? (coordinate + 1) / 2 * (size - 1) : ((coordinate + 1) * size - 1) / 2;
  if (is_fp32) position = static_cast<float>(position);
  Resize::Blend blend{0};
  const auto add = [&](double at, double weight) {
    if (!(at >= 0 && at < size)) return;
    blend.position[blend.count] = static_cast<int64_t>(at);
    blend.weight[blend.count++] = weight;
  };
  if (op.mode != Interpolation::kCubic) position = folded(op, position, size);
  const double left = std::floor(position);
  if (op.mode == Interpolation::kCubic) {
    for (const double tap : {-1, 0, 1, 2}) add(folded(op, left + tap, size), cubic_weight(position - left - tap));
  } else if (op.mode == Interpolation::kLinear) {
    add(left, left + 1 - position);
    add(left + 1, position - left);
  } else {
    add(std::nearbyint(position), 1);
  }
  return blend;
}

}  // namespace

Result<Types> GridSample::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 2, 2));
  DGN_TRY(expect_floats(inputs));
  DGN_TRY(expect_image(inputs[0]));
  const Shape& grid = inputs[1].shape;
  const Image image(inputs[0].shape, channels_last);
  DGN_REQUIRE(grid.size() == inputs[0].rank() && grid[0] == image.batch && grid.back() == grid.size() - 2,
              "the grid must be [N, spatial..., axes], with the image's batch size and number of spatial axes");
  return Types{{inputs[0].dtype, image_shape(image.batch, image.channels, spatial_sizes(grid, true), channels_last)}};
}

Status GridSample::evaluate(Views inputs, Views outputs) const {
  const TensorView& x = inputs[0];
  const Image image(x.shape(), channels_last);
  const Image result(outputs[0].shape(), channels_last);
  const int axes = x.type.rank() - 2;
  for (int64_t point = 0; point < result.batch * result.pixels(); ++point) {
    std::array<Resize::Blend, 3> blends;
    for (int i = 0; i < axes; ++i) {
      blends[2 - i] =
          blend_at(*this, inputs[1].get(point * axes + i), image.size[2 - i], x.type.dtype != DType::kFloat64);
    }
    const int64_t n = point / result.pixels();
    for (int64_t c = 0; c < image.channels; ++c) {
      outputs[0].set(result.offset(n, c, point % result.pixels()), blended(x, image, n, c, blends));
    }
  }
  return {};
}

void add_grid_sample(OpRegistry& registry) { registry.add<GridSample>(); }

}  // namespace dragonet::ops
