#include "backends/cpu/kernels/packing.h"

#include <cstring>

#include "ops/conv.h"

namespace dragonet::cpu {

WeightLayout WeightLayout::of(const Op& op, TypeList inputs) {
  const auto* forward = op.as<ops::Conv>();
  const ops::Conv* conv = forward != nullptr ? forward : op.as<ops::ConvTranspose>();
  const auto* routed = op.as<ops::RoutedLinear>();
  if ((conv == nullptr || !conv->channels_last) && op.as<ops::Linear>() == nullptr && routed == nullptr) return {};
  const TensorType& weight = inputs[ops::kWeight];
  if (weight.dtype != DType::kFloat32 || weight.elements() == 0) return {};
  const int64_t groups = conv != nullptr ? conv->groups : (routed != nullptr ? routed->experts : 1);
  const int64_t columns = weight.shape[0] / groups;
  const bool depthwise = forward != nullptr && weight.rank() == 4 && groups >= kMaxLanes && columns == 1 &&
                         weight.shape[3] == 1 && weight.shape[2] <= kMaxDepthwiseWidth;
  return {depthwise ? Packing::kTaps : Packing::kPanels, groups, columns, weight.elements() / weight.shape[0]};
}

TensorType WeightLayout::packed_type() const {
  if (packing == Packing::kTaps) return {DType::kFloat32, {depth, groups}};
  return {DType::kFloat32, {groups, divide_up(columns, kPanelWidth), depth, kPanelWidth}};
}

void WeightLayout::pack(const Isa& isa, const float* weight, float* packed) const {
  if (packing == Packing::kTaps) return isa.transpose(weight, depth, packed, groups, groups, depth);
  for (int64_t group = 0; group < groups; ++group) {
    pack_panels(isa, {weight + group * columns * depth, depth, columns, 1, depth},
                packed + group * panel_floats(depth, columns));
  }
}

Shape swapped_ends(Shape weight) {
  std::swap(weight[0], weight.back());
  return weight;
}

void transpose_panels(const Shape& weight, const TensorView& from, std::byte* to) {
  const int64_t outputs = weight[0];
  const int64_t inputs = weight.back();
  const int64_t taps = weight.product() / outputs / inputs;
  const auto copy = [&]<class Number>(const Number* in, Number* out) {
    // The loops copy squares of 16 by 16, which are contiguous in both layouts.
    for (int64_t first = 0; first < outputs; first += kPanelWidth) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t i = 0; i < inputs; ++i) {
          const Number* own = in + ((i / kPanelWidth * taps + tap) * outputs + first) * kPanelWidth + i % kPanelWidth;
          Number* panel_row = out + first * taps * inputs + (tap * inputs + i) * kPanelWidth;
          for (int64_t o = 0; o < std::min(kPanelWidth, outputs - first); ++o) panel_row[o] = own[o * kPanelWidth];
        }
      }
    }
  };
  if (from.type.dtype == DType::kFloat16) return copy(from.as<uint16_t>(), reinterpret_cast<uint16_t*>(to));
  copy(from.as<float>(), reinterpret_cast<float*>(to));
}

void pack_panels(const Isa& isa, const Matrix& matrix, float* panels) {
  for (int64_t column = 0; column < matrix.columns; column += kPanelWidth) {
    const int64_t width = std::min(kPanelWidth, matrix.columns - column);
    const float* from = matrix.data + column * matrix.column_stride;
    float* panel = panels + column * matrix.depth;
    if (width < kPanelWidth) std::fill_n(panel, matrix.depth * kPanelWidth, 0.0F);
    if (matrix.depth_stride == 1) {
      isa.transpose(from, matrix.column_stride, panel, kPanelWidth, width, matrix.depth);
      continue;
    }
    for (int64_t k = 0; k < matrix.depth; ++k) {
      // A copy of a constant size is inlined.
      if (width == kPanelWidth)
        std::memcpy(panel + k * kPanelWidth, from + k * matrix.depth_stride, kPanelWidth * sizeof(float));
      if (width < kPanelWidth) std::copy_n(from + k * matrix.depth_stride, width, panel + k * kPanelWidth);
    }
  }
}

}  // namespace dragonet::cpu
