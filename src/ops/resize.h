#pragma once

#include <vector>

#include "ops/spatial.h"

namespace dragonet::ops {

enum class Interpolation { kNearest, kNearestExact, kLinear, kCubic };

inline std::span<const std::string_view> names_of(Interpolation /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"nearest", "nearest_exact", "linear", "cubic"};
  return kNames;
}

// Resamples an image's spatial axes to `size`, as torch.nn.functional.interpolate does.
struct Resize {
  Shape size;
  Interpolation mode = Interpolation::kNearest;
  bool align_corners = false;
  std::vector<double> scales;  // Output pixels per input pixel along each axis; if empty, the ratio of the sizes.
  bool channels_last = false;

  static constexpr std::string_view name() { return "resize"; }
  void fields(auto& field) {
    field("size", size);
    field("mode", mode);
    field("align_corners", align_corners);
    field("scales", scales);
    field("channels_last", channels_last);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const {
    return mode < Interpolation::kLinear ? kKeepsExtremes : Traits{.scaling = Scaling::kCommutes};
  }
  Interval bound(Intervals operands, TypeList /*inputs*/) const {
    return mode == Interpolation::kCubic ? kEverything : operands[0];
  }

  // The input positions along one spatial axis that one output position interpolates between, and their weights.
  struct Blend {
    int count = 1;
    std::array<int64_t, 4> position{};
    std::array<double, 4> weight{1};
  };
  // Positions are computed in the type Real. PyTorch uses float for all tensors but float64 ones.
  template <class Real>
  Blend blend(int axis, int64_t output, int64_t input_size) const;
};

// Keys' cubic kernel, with the sharpness of -0.75 that PyTorch uses.
double cubic_weight(double distance);
// Interpolates one channel of one output pixel, given a Blend for each of the image's three axes.
double blended(const TensorView& x, const Image& image, int64_t n, int64_t channel,
               const std::array<Resize::Blend, 3>& blends);

void add_resize(OpRegistry& registry);

}  // namespace dragonet::ops
