#include "ops/rotary.h"

namespace dragonet::ops {

Result<Types> Rotary::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 3, 3));
  DGN_TRY(expect_same_dtype(inputs));
  const TensorType& x = inputs[0];
  const TensorType& angles = inputs[1];
  DGN_REQUIRE(x.dtype == DType::kFloat32 && x.rank() > 0 && x.shape.back() % 2 == 0 && angles.rank() > 0 &&
                  angles.elements() > 0 && angles.shape.back() == x.shape.back() && inputs[2] == angles && repeats > 0,
              "x must be float32 with an even last axis, cos and sin must have one shape and that last axis, and "
              "`repeats` must be positive");
  return Types{x};
}

Status Rotary::evaluate(Views inputs, Views outputs) const {
  const int64_t width = inputs[0].shape().back();
  const int64_t half = width / 2;
  const int64_t angle_rows = inputs[1].type.elements() / width;
  for (int64_t row = 0, rows = inputs[0].type.elements() / width; row < rows; ++row) {
    const float* x = inputs[0].as<float>() + row * width;
    const float* cos = inputs[1].as<float>() + row / repeats % angle_rows * width;
    const float* sin = inputs[2].as<float>() + row / repeats % angle_rows * width;
    float* out = outputs[0].as<float>() + row * width;
    for (int64_t i = 0; i < half; ++i) out[i] = x[i] * cos[i] - x[half + i] * sin[i];
    for (int64_t i = half; i < width; ++i) out[i] = x[i] * cos[i] + x[i - half] * sin[i];
  }
  return {};
}

void add_rotary(OpRegistry& registry) { registry.add<Rotary>(); }

}  // namespace dragonet::ops
