#include "ops/norm.h"

#include <cmath>

namespace dragonet::ops {
namespace {

Result<Types> with_vectors_along(int64_t axis, TypeList inputs) {
  DGN_TRY(expect_floats(inputs));
  DGN_TRY(expect_axis(axis, inputs[0]));
  for (const TensorType& vector : inputs.subspan(1)) {
    DGN_REQUIRE(vector.shape == Shape{inputs[0].shape[axis]},
                "each parameter must be a vector as long as the input's axis ", axis);
  }
  return Types{inputs[0]};
}

}  // namespace

Result<Types> Softmax::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  return with_vectors_along(axis, inputs);
}

Status Softmax::evaluate(Views inputs, Views outputs) const {
  const TensorView& x = inputs[0];
  const AxisSplit split(x.shape(), axis);
  for (int64_t line = 0; line < split.lines(); ++line) {
    const int64_t start = split.line_start(line);
    const int64_t end = start + split.length * split.inner;
    double largest = x.get(start);
    for (int64_t i = start; i < end; i += split.inner) largest = std::max(largest, x.get(i));
    // Terms equal to 1 are summed separately, so that log1p keeps the digits of the small terms.
    double ones = 0;
    double others = 0;
    for (int64_t i = start; i < end; i += split.inner)
      (x.get(i) - largest == 0 ? ones : others) += std::exp(x.get(i) - largest);
    const double sum = ones + others;
    const double log_of_sum = std::log1p(ones - 1 + others);
    for (int64_t i = start; i < end; i += split.inner) {
      outputs[0].set(i, logarithm ? x.get(i) - largest - log_of_sum : std::exp(x.get(i) - largest) / sum);
    }
  }
  return {};
}

Interval Softmax::bound(Intervals operands, TypeList inputs) const {
  if (!logarithm) return kZeroToOne;
  return {(operands[0] + -operands[0]).low - std::log(static_cast<double>(inputs[0].shape[axis] + 1)), 0};
}

// The squares of a normalised row add up to at most its length, which bounds each element by that length's root.
Interval LayerNorm::bound(Intervals operands, TypeList inputs) {
  return around_zero(std::sqrt(static_cast<double>(inputs[0].shape.back()))) * operands[1] + operands[2];
}

Result<Types> LayerNorm::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 3, 3));
  return with_vectors_along(inputs[0].rank() - 1, inputs);
}

Status LayerNorm::evaluate(Views inputs, Views outputs) const {
  const TensorView& x = inputs[0];
  const int64_t length = x.shape().back();
  for (int64_t start = 0, end = x.type.elements(); start < end; start += length) {
    double mean = 0;
    for (int64_t i = 0; i < length && centred; ++i) mean += x.get(start + i);
    mean /= static_cast<double>(length);
    double squares = 0;
    for (int64_t i = 0; i < length; ++i) squares += std::pow(x.get(start + i) - mean, 2);
    const double scale = 1 / std::sqrt(squares / static_cast<double>(length) + epsilon);
    for (int64_t i = 0; i < length; ++i) {
      outputs[0].set(start + i, (x.get(start + i) - mean) * scale * inputs[1].get(i) + inputs[2].get(i));
    }
  }
  return {};
}

Result<Types> BatchNorm::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 5, 5));
  return with_vectors_along(1, inputs);
}

BatchNorm::Affine BatchNorm::affine(Views parameters, int64_t channel) const {
  const double scale = parameters[0].get(channel) / std::sqrt(parameters[3].get(channel) + epsilon);
  return {scale, parameters[1].get(channel) - parameters[2].get(channel) * scale};
}

Status BatchNorm::evaluate(Views inputs, Views outputs) const {
  const AxisSplit split(inputs[0].shape(), 1);
  for (int64_t plane = 0; plane < split.outer * split.length; ++plane) {
    const auto [scale, shift] = affine(inputs.subspan(1), plane % split.length);
    for (int64_t i = plane * split.inner; i < (plane + 1) * split.inner; ++i) {
      outputs[0].set(i, inputs[0].get(i) * scale + shift);
    }
  }
  return {};
}

void add_norm(OpRegistry& registry) {
  for (const bool variant : {false, true}) {
    registry.add(Softmax{variant});
    registry.add(LayerNorm{variant});
  }
  registry.add<BatchNorm>();
}

}  // namespace dragonet::ops
