// Layers that compute in integers. They quantize float inputs themselves, and some also read and write quantized
// tensors. `depth` is K, the reduction dimension of a layer's matmul.
#pragma once

#include "base/encoding.h"
#include "ops/conv.h"

namespace dragonet::ops {

// Quantizes and dequantizes: rounds each element to the nearest value that `encoding` can represent.
struct FakeQuantize {
  static constexpr Family kFamily = Family::kElementwise;
  Encoding encoding;

  static constexpr std::string_view name() { return "fake_quantize"; }
  void fields(auto& field) { encoding.fields(field); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Interval bound(Intervals /*operands*/, TypeList /*inputs*/) const { return {encoding.low(), encoding.high()}; }
};

// The layout of a layer's integer weights, which is the same for every instruction set. Each 16 output channels form
// one panel.
//
// An 8-bit panel is [depth / 4][16][4], which dot-product instructions read directly. A 4-bit panel has one block for
// every 32 of depth. A block is 16 multipliers, one for each channel, and then 4 times 64 bytes. Each 64 bytes hold two
// [16][4] groups, the earlier one in the low nibbles. A weight is (nibble - 8) * multiplier, which fits in 8 bits.
struct QuantizedPanels {
  static constexpr int64_t kWidth = 16;
  static constexpr int64_t kGroupBytes = 4 * kWidth;
  static constexpr int64_t kBlockDepth = 32;
  static constexpr int64_t kBlockBytes = kWidth + kBlockDepth * kWidth / 2;
  // A sum of this many terms of 255 * 128 fits in an int32 accumulator.
  static constexpr int64_t kMaxDepth = 1 << 16;

  int64_t bits, groups, columns, depth;  // `columns` are the output channels of each group.

  int64_t padded_depth() const { return round_up(depth, bits == 4 ? kBlockDepth : 8); }
  int64_t padded_columns() const { return round_up(columns, kWidth); }
  int64_t panel_bytes() const {
    return bits == 4 ? padded_depth() / kBlockDepth * kBlockBytes : padded_depth() * kWidth;
  }
  TensorType type() const { return {DType::kInt8, {groups, padded_columns() / kWidth, panel_bytes()}}; }
  // The type of the tensor that accompanies the panels. For each group it holds three rows, with one entry for each
  // output channel: the scales, the biases, and the sums of the weights.
  TensorType channels_type() const { return {DType::kFloat32, {groups, 3, padded_columns()}}; }

  // The location of one weight: its byte, and for 4 bits also its nibble's shift and its multiplier's byte.
  struct Place {
    int64_t byte, shift, multiplier;
  };
  Place place(int64_t channel, int64_t k) const;
  int64_t weight(const int8_t* panels, int64_t channel, int64_t k) const;
};

// Computes activation(x @ weight^T + bias + residual), with x quantized to `input` and exact integer accumulation. If
// the encoding is chosen in each call (dynamic quantization), each row gets its own.
// Inputs: x [..., K], the two tensors of QuantizedPanels, and optionally a residual. With a fixed 8-bit `input`, x, the
// residual and the result may be quantized tensors: see quantized_tensors.h.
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

// An IntegerLinear that quantizes each block of 32 inputs separately in every call, with a scale of the block's largest
// magnitude / 127. So an outlier, as language models have, costs precision only within its block. K must be a multiple
// of 32, and `input` must be 8 bits with no fixed scale.
struct BlockLinear : IntegerLinear {
  static constexpr float kMaxQuantized = 127;

  static constexpr std::string_view name() { return "block_linear"; }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// A RoutedLinear that computes as a BlockLinear does. Each expert is one group of the QuantizedPanels, and has
// `channels` outputs. Inputs: x [N, K], the two tensors of QuantizedPanels, and the choices.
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

// Looks up rows of a [rows, depth] weight in its packed panels, so that an embedding table shares the weight of the
// layer that it is tied to. Inputs: the panels, and integer indices. 8-bit QuantizedPanels give int8 rows. Float
// panels, [1][rows / 16][depth][16], give float32 rows.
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

// A channels-last convolution that computes as an IntegerLinear does. K runs over the taps and then the channels. If
// the encoding is chosen in each call, each image gets its own.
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

// A depthwise convolution of a quantized 2-D image with 8-bit weights, which computes as an IntegerLinear does. In its
// panels, K runs over groups of four kernel rows, then the kernel's columns, and then the rows within a group.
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

// Returns the shared attributes of an IntegerLinear, an IntegerConv or an IntegerDepthwise, and null for other
// operators.
const IntegerLinear* as_integer_layer(const Op& op);

void add_quantized(OpRegistry& registry);

}  // namespace dragonet::ops
