// How the weights of convolutions and linears are stored. The layouts are the same for every instruction set, so
// files hold them ready to be read in place.
#pragma once

#include "backends/cpu/isa/isa.h"
#include "ops/op.h"

namespace dragonet::cpu {

enum class Packing {
  kNone,
  kPanels,      // [groups][output channels / 16, rounded up][taps x input channels][16], padded with zeros.
  kTaps,        // Depthwise: [taps][channels].
  kHalfPanels,  // kPanels in fp16, for a layer that may also compute in it.
};

inline std::span<const std::string_view> names_of(Packing /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"none", "panels", "taps", "half_panels"};
  return kNames;
}

// How the fast kernels read one operator's weight.
struct WeightLayout {
  // kNone if no fast kernel takes the operator.
  static WeightLayout of(const Op& op, TypeList inputs);

  TensorType packed_type() const;
  TensorType half_type() const { return {DType::kFloat16, packed_type().shape}; }
  // `weight` is [output channels][depth].
  void pack(const Isa& isa, const float* weight, float* packed) const;

  Packing packing = Packing::kNone;
  int64_t groups = 1;   // Or experts.
  int64_t columns = 0;  // Output channels in each group.
  int64_t depth = 0;
};

constexpr int64_t panel_floats(int64_t depth, int64_t columns) { return depth * round_up(columns, kPanelWidth); }

// Of an ungrouped layer's weight, the same with its first and last axes swapped.
Shape swapped_ends(Shape weight);
// The panels of such a weight of the shape `weight`, from those of its swapped_ends. `to` starts as zeros.
void transpose_panels(const Shape& weight, const TensorView& from, std::byte* to);

// A matrix of `depth` x `columns` with any strides, to panels. One of the strides is 1.
struct Matrix {
  const float* data;
  int64_t depth, columns, depth_stride, column_stride;
};
void pack_panels(const Isa& isa, const Matrix& matrix, float* panels);

}  // namespace dragonet::cpu
