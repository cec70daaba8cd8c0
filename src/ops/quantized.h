// Operators that compute on integer codes. They round the floats that they are given, and some take and give codes.
#pragma once

#include "base/encoding.h"
#include "ops/conv.h"

namespace dragonet::ops {

// Rounds each element to the nearest number that `encoding` holds.
struct FakeQuantize {
  static constexpr Family kFamily = Family::kElementwise;
  Encoding encoding;

  static constexpr std::string_view name() { return "fake_quantize"; }
  void fields(auto& field) { encoding.fields(field); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Interval bound(Intervals /*operands*/, TypeList /*inputs*/) const { return {encoding.low(), encoding.high()}; }
};

// How a layer's integer weights are stored, the same for every instruction set: a panel for each 16 output channels.
//
// An 8-bit panel is [depth / 4][16][4], which dot-product instructions read as it is. A 4-bit panel has a block for
// each 32 of depth: 16 multipliers, then 4 times 64 bytes that each hold two such [16][4] groups, the earlier in the
// low nibbles. A weight is (nibble - 8) * multiplier, which fits in 8 bits.
struct QuantizedPanels {
  static constexpr int64_t kWidth = 16;
  static constexpr int64_t kGroupBytes = 4 * kWidth;
  static constexpr int64_t kBlockDepth = 32;
  static constexpr int64_t kBlockBytes = kWidth + kBlockDepth * kWidth / 2;
  // So many products of 255 by 128 fit in 32 bits.
  static constexpr int64_t kMaxDepth = 1 << 16;

  int64_t bits, groups, columns, depth;  // `columns` are the output channels of each group.

  int64_t padded_depth() const { return round_up(depth, bits == 4 ? kBlockDepth : 8); }
  int64_t padded_columns() const { return round_up(columns, kWidth); }
  int64_t panel_bytes() const {
    return bits == 4 ? padded_depth() / kBlockDepth * kBlockBytes : padded_depth() * kWidth;
  }
  TensorType type() const { return {DType::kInt8, {groups, padded_columns() / kWidth, panel_bytes()}}; }
  // Beside the panels: for each group, every channel's scale, then its bias, then the sum of its weights.
  TensorType channels_type() const { return {DType::kFloat32, {groups, 3, padded_columns()}}; }

  // Where a weight is: its byte, and with 4 bits, its nibble's shift and its multiplier's byte.
  struct Place {
    int64_t byte, shift, multiplier;
  };
  Place place(int64_t channel, int64_t k) const;
  int64_t weight(const int8_t* panels, int64_t channel, int64_t k) const;
};

// activation(x @ weight^T + bias + residual), with x rounded to `input` and exact sums. An encoding that is chosen in
// each call spans one row. Inputs: x [..., K], the two tensors of QuantizedPanels, and optionally a residual.
// With a fixed 8-bit `input`, x may be its codes, and so may the result and the residual: see codes.h.
struct IntegerLinear {
  Encoding input;
  int64_t weight_bits = 8, channels = 0;
  Activation activation;
  Encoding output, residual;

  static constexpr std::string_view name() { return "integer_linear"; }
  void fields(auto& field) {
    field("input", input);
    field("weight_bits", weight_bits);
    field("channels", channels);
    field("activation", activation);
    field("output", output);
    field("residual", residual);
  }
  QuantizedPanels panels(const Shape& x) const { return {weight_bits, 1, channels, x.back()}; }
  static double work(TypeList inputs, TypeList outputs) { return Linear::work(inputs, outputs); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// The same, but each call rounds every 32 inputs apart: to steps of a 127th of their largest magnitude. So one huge
// input, as language models have, spoils only its neighbours. K is a multiple of 32, and `input` is 8 bits, chosen in
// each call.
struct BlockLinear : IntegerLinear {
  static constexpr float kMostCode = 127;

  static constexpr std::string_view name() { return "block_linear"; }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// A RoutedLinear that computes as a BlockLinear does. Each expert is a group of the QuantizedPanels, with `channels`
// outputs. Inputs: x [N, K], the two tensors of QuantizedPanels, and the choices.
struct RoutedBlockLinear {
  int64_t experts = 1, weight_bits = 8, channels = 0;

  static constexpr std::string_view name() { return "routed_block_linear"; }
  void fields(auto& field) {
    field("experts", experts);
    field("weight_bits", weight_bits);
    field("channels", channels);
  }
  QuantizedPanels panels(const Shape& x) const { return {weight_bits, experts, channels, x.back()}; }
  static double work(TypeList inputs, TypeList outputs) { return Linear::work(inputs, outputs); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// Looks up rows of codes in the 8-bit QuantizedPanels of a weight of [rows, depth], so that an embedding needs no copy
// of the layer that it is tied to. Inputs: the panels, and integer indices. Panels of floats, [1][rows /
// 16][depth][16], give rows of float32.
struct PanelRows {
  int64_t rows = 0, depth = 0;
  bool wrap = false;  // Negative indices count from the end.

  static constexpr std::string_view name() { return "panel_rows"; }
  void fields(auto& field) {
    field("rows", rows);
    field("depth", depth);
    field("wrap", wrap);
  }
  QuantizedPanels panels() const { return {8, 1, rows, depth}; }
  static double work(TypeList /*inputs*/, TypeList outputs) { return static_cast<double>(outputs[0].elements()); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// An IntegerLinear for a channels-last convolution, whose depth runs over taps and then channels. An encoding that is
// chosen in each call spans one image.
struct IntegerConv : IntegerLinear {
  Shape kernel;
  Window window;
  int64_t groups = 1;

  static constexpr std::string_view name() { return "integer_conv"; }
  void fields(auto& field) {
    IntegerLinear::fields(field);
    field("kernel", kernel);
    window.fields(field);
    field("groups", groups);
  }
  QuantizedPanels panels(const Shape& x) const {
    return {weight_bits, groups, channels / groups, kernel.product() * (x.back() / groups)};
  }
  double work(TypeList inputs, TypeList outputs) const {
    return static_cast<double>(outputs[0].elements()) * static_cast<double>(panels(inputs[0].shape).depth);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// An IntegerLinear for a depthwise convolution of a flat image of codes, with 8-bit weights. Its panels' depth runs
// over groups of four kernel rows, the kernel's columns, and the rows of a group.
struct IntegerDepthwise : IntegerLinear {
  Shape kernel;
  Window window;

  static constexpr std::string_view name() { return "integer_depthwise"; }
  void fields(auto& field) {
    IntegerLinear::fields(field);
    field("kernel", kernel);
    window.fields(field);
  }
  static bool can_take(const Shape& kernel, const Window& window);
  QuantizedPanels panels() const { return {8, 1, channels, round_up(kernel[0], 4) * kernel[1]}; }
  int64_t depth_of(int64_t row, int64_t column) const { return (row / 4 * kernel[1] + column) * 4 + row % 4; }
  double work(TypeList /*inputs*/, TypeList outputs) const {
    return static_cast<double>(outputs[0].elements() * kernel.product());
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// The attributes of an IntegerLinear, an IntegerConv or an IntegerDepthwise, or else null.
const IntegerLinear* as_integer_layer(const Op& op);

void add_quantized(OpRegistry& registry);

}  // namespace dragonet::ops
