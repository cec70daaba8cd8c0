#pragma once

#include "ops/resize.h"

namespace dragonet::ops {

// Says how positions outside the image are sampled: PyTorch's `padding_mode`.
enum class Outside { kZeros, kBorder, kReflection };

inline std::span<const std::string_view> names_of(Outside /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"zeros", "border", "reflection"};
  return kNames;
}

// Computes torch.nn.functional.grid_sample. Inputs: an image, and a grid [N, spatial..., axes] of positions from -1 to
// 1. Each position lists the last axis first, as in (x, y).
struct GridSample {
  Interpolation mode = Interpolation::kLinear;
  Outside outside = Outside::kZeros;
  bool align_corners = false;
  bool channels_last = false;

  static constexpr std::string_view name() { return "grid_sample"; }
  void fields(auto& field) {
    field("mode", mode);
    field("outside", outside);
    field("align_corners", align_corners);
    field("channels_last", channels_last);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

void add_grid_sample(OpRegistry& registry);

}  // namespace dragonet::ops
