// The packed layouts of the weights of convolutions and linear layers. They are the same for every instruction set, so
// a file holds them ready to be read in place.
#pragma once

#include "backends/cpu/isa/isa.h"
#include "ops/op.h"

namespace dragonet::cpu {

enum class Packing {
  kNone,
  kPanels,      // [groups][output channels / 16, rounded up][taps x input channels][16], padded with zeros.
  kTaps,        // Depthwise: [taps][channels].
  kHalfPanels,  // kPanels in fp16, for a layer that may compute in fp16.
};

inline std::span<const std::string_view> names_of(Packing /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"none", "panels", "taps", "half_panels"};
  return kNames;
}

// Describes how the fast kernels read one operator's weight.
struct WeightLayout {
  // The result's packing is kNone if no fast kernel handles the operator.
  static WeightLayout of(const Op& op, TypeList inputs);

  TensorType packed_type() const;
  TensorType half_type() const { return {DType::kFloat16, packed_type().shape}; }
  // `weight` is [output channels][depth].
  void pack(const Isa& isa, const float* weight, float* packed) const;

  Packing packing = Packing::kNone;
  int64_t groups = 1;   // For a routed layer, these are its experts.
  int64_t columns = 0;  // The output channels in each group.
  int64_t depth = 0;
};

constexpr int64_t panel_floats(int64_t depth, int64_t columns) { return depth * round_up(columns, kPanelWidth); }

// Returns the shape of an ungrouped layer's weight with its first and last axes swapped.
Shape swapped_ends(Shape weight);
// Writes the panels of a weight with the shape `weight`, given the panels of its swapped_ends. `to` must hold zeros.
void transpose_panels(const Shape& weight, const TensorView& from, std::byte* to);

// A matrix of `depth` x `columns` to be packed into panels. One of its two strides must be 1.
struct Matrix {
  const float* data;
  int64_t depth, columns, depth_stride, column_stride;
};
void pack_panels(const Isa& isa, const Matrix& matrix, float* panels);

}  // namespace dragonet::cpu
