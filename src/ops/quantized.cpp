#include "ops/quantized.h"

#include <cmath>

#include "base/half.h"
#include "ops/quantized_tensors.h"

namespace dragonet::ops {
namespace {

Result<Types> infer_layer(const IntegerLinear& op, TypeList inputs, const QuantizedPanels& panels,
                          const Shape& result) {
  DGN_TRY((op.input.is_per_call() ? Encoding{op.input.bits, 1} : op.input).validate());
  DGN_REQUIRE(op.weight_bits == 4 || op.weight_bits == 8, "the weights must have 4 or 8 bits, not ", op.weight_bits);
  DGN_REQUIRE(
      op.channels > 0 && op.channels <= kMaxElements && panels.depth > 0 && panels.depth <= QuantizedPanels::kMaxDepth,
      "the layer's ", op.channels, " output channels or its reduction length of ", panels.depth, " are out of range");
  DGN_REQUIRE(inputs[1] == panels.type() && inputs[2] == panels.channels_type(),
              "the packed weight does not match the input and the number of channels");
  DGN_LET(const DType dtype, stored_dtype(op.output));
  DGN_LET(const DType residual, stored_dtype(op.residual));
  const bool takes_quantized = op.input.bits == 8 && !op.input.is_per_call();
  DGN_REQUIRE(
      takes_quantized ? inputs[0].dtype == DType::kFloat32 || inputs[0].dtype == DType::kUInt8
                      : inputs[0].dtype == DType::kFloat32 && !op.output && !op.residual,
      "the input must be float32, and only a layer with a fixed 8-bit input encoding may use quantized tensors");
  DGN_REQUIRE(inputs.size() <= kResidual || inputs[kResidual] == (TensorType{residual, result}),
              "the residual must have its encoding's dtype, and the shape ", result);
  DGN_TRY(op.activation.validate(DType::kFloat32));
  return Types{{dtype, result}};
}

Encoding encoding_of(const Encoding& given, const TensorView& input, int64_t first, int64_t count) {
  if (!given.is_per_call()) return given;
  const float* x = input.as<float>() + first;
  if (std::any_of(x, x + count, [](float value) { return std::isnan(value); })) return {given.bits, NAN};
  return Encoding::spanning(count > 0 ? *std::min_element(x, x + count) : 0,
                            count > 0 ? *std::max_element(x, x + count) : 0, given.bits);
}

// Computes the result's element `at`. `for_each_term(add)` calls `add(k, index)` for each input that is not padding.
void finish(const IntegerLinear& op, const QuantizedPanels& panels, const Encoding& encoding, Views inputs,
            const TensorView& output, int64_t at, auto for_each_term) {
  const int64_t channel = at % op.channels;
  int64_t sum = 0;
  for_each_term([&](int64_t k, int64_t index) {
    const int64_t quantized = inputs[0].type.dtype == DType::kUInt8 ? inputs[0].as<uint8_t>()[index] ^ kFlippedSignBit
                                                                    : encoding.quantize(inputs[0].as<float>()[index]);
    sum += (quantized - encoding.zero) * panels.weight(inputs[1].as<int8_t>(), channel, k);
  });
  const float* own =
      inputs[2].as<float>() + channel / panels.columns * 3 * panels.padded_columns() + channel % panels.columns;
  const double residual = inputs.size() > kResidual ? get_real(inputs[kResidual], at, op.residual) : 0;
  set_real(output, at, op.output,
           op.activation.bind()(static_cast<double>(sum) * encoding.scale * own[0] + own[panels.padded_columns()] +
                                residual));
}

// Returns one output channel, with its bias, for the input row `x`, which is quantized block by block.
double block_result(const QuantizedPanels& layout, Views inputs, const float* x, int64_t channel) {
  constexpr float kMaxQuantized = BlockLinear::kMaxQuantized;
  double sum = 0;
  for (int64_t first = 0; first < layout.depth; first += QuantizedPanels::kBlockDepth) {
    float largest = 0;
    for (const float value : std::span(x + first, QuantizedPanels::kBlockDepth))
      largest = std::isnan(value) ? value : std::max(largest, std::fabs(value));
    for (int64_t k = first; k < first + QuantizedPanels::kBlockDepth && largest != 0; ++k) {
      const float quantized =
          std::nearbyint(std::clamp(x[k] * (kMaxQuantized / largest), -kMaxQuantized, kMaxQuantized));
      sum +=
          quantized * static_cast<double>(layout.weight(inputs[1].as<int8_t>(), channel, k)) * largest / kMaxQuantized;
    }
  }
  const float* own =
      inputs[2].as<float>() + channel / layout.columns * 3 * layout.padded_columns() + channel % layout.columns;
  return sum * own[0] + own[layout.padded_columns()];
}

}  // namespace

Result<Types> FakeQuantize::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_TRY(expect_floats(inputs));
  DGN_TRY(encoding.validate());
  return Types{inputs[0]};
}

Status FakeQuantize::evaluate(Views inputs, Views outputs) const {
  for (int64_t i = 0, count = inputs[0].type.elements(); i < count; ++i)
    outputs[0].set(i, encoding.real(encoding.quantize(static_cast<float>(inputs[0].get(i)))));
  return {};
}

QuantizedPanels::Place QuantizedPanels::place(int64_t channel, int64_t k) const {
  const int64_t column = channel % columns;
  const int64_t panel = (channel / columns * padded_columns() + column) / kWidth * panel_bytes();
  const int64_t within = column % kWidth * 4 + k % 4;
  if (bits == 8) return {panel + k / 4 * kGroupBytes + within};
  const int64_t block = panel + k / kBlockDepth * kBlockBytes;
  return {block + kWidth + k % kBlockDepth / 8 * kGroupBytes + within, k / 4 % 2 * 4, block + column % kWidth};
}

int64_t QuantizedPanels::weight(const int8_t* panels, int64_t channel, int64_t k) const {
  const Place at = place(channel, k);
  if (bits == 8) return panels[at.byte];
  return static_cast<int8_t>((((panels[at.byte] >> at.shift) & 15) - 8) * panels[at.multiplier]);
}

Result<Types> IntegerLinear::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 3, 4));
  Shape shape = inputs[0].shape;
  DGN_REQUIRE(!shape.empty(), "the input must have at least one axis");
  shape.back() = channels;
  return infer_layer(*this, inputs, panels(inputs[0].shape), shape);
}

Status IntegerLinear::evaluate(Views inputs, Views outputs) const {
  const QuantizedPanels layout = panels(inputs[0].shape());
  for (int64_t row = 0; row < outputs[0].type.elements() / channels; ++row) {
    const Encoding encoding = encoding_of(input, inputs[0], row * layout.depth, layout.depth);
    for (int64_t at = row * channels; at < (row + 1) * channels; ++at) {
      finish(*this, layout, encoding, inputs, outputs[0], at, [&](auto add) {
        for (int64_t k = 0; k < layout.depth; ++k) add(k, row * layout.depth + k);
      });
    }
  }
  return {};
}

Result<Types> BlockLinear::infer(TypeList inputs) const {
  DGN_LET(Types results, IntegerLinear::infer(inputs));
  DGN_REQUIRE(input == Encoding{8} && inputs[0].shape.back() % QuantizedPanels::kBlockDepth == 0,
              "the input's encoding must be 8 bits with no fixed scale, and its last axis a multiple of 32");
  return results;
}

Status BlockLinear::evaluate(Views inputs, Views outputs) const {
  const QuantizedPanels layout = panels(inputs[0].shape());
  for (int64_t at = 0; at < outputs[0].type.elements(); ++at) {
    const float* x = inputs[0].as<float>() + at / channels * layout.depth;
    const double added = inputs.size() > kResidual ? inputs[kResidual].get(at) : 0;
    outputs[0].set(at, activation.bind()(block_result(layout, inputs, x, at % channels) + added));
  }
  return {};
}

Result<Types> RoutedBlockLinear::infer(TypeList inputs) const {
  DGN_TRY(expect_routed_rows(inputs));
  const Shape& x = inputs[0].shape;
  DGN_REQUIRE(x[1] % QuantizedPanels::kBlockDepth == 0, "the input's last axis must be a multiple of 32");
  return infer_layer({Encoding{8}, weight_bits, channels}, inputs.first(kChoices), panels(x), {x[0], channels});
}

Status RoutedBlockLinear::evaluate(Views inputs, Views outputs) const {
  DGN_TRY(expect_choices(inputs[kChoices], experts));
  const QuantizedPanels layout = panels(inputs[0].shape());
  for (int64_t at = 0; at < outputs[0].type.elements(); ++at) {
    const int64_t row = at / channels;
    const int64_t channel = inputs[kChoices].as<int64_t>()[row] * channels + at % channels;
    outputs[0].set(at, block_result(layout, inputs, inputs[0].as<float>() + row * layout.depth, channel));
  }
  return {};
}

Result<Types> PanelRows::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 2, 2));
  const bool has_floats = inputs[0].dtype == DType::kFloat32 || inputs[0].dtype == DType::kFloat16;
  constexpr int64_t kWidth = QuantizedPanels::kWidth;
  DGN_REQUIRE(rows > 0 && rows <= kMaxElements && depth > 0 && depth <= QuantizedPanels::kMaxDepth &&
                  (has_floats ? inputs[0].shape == Shape{1, divide_up(rows, kWidth), depth, kWidth}
                              : inputs[0] == panels().type()),
              "the panels do not hold an embedding table of ", rows, " by ", depth);
  DGN_REQUIRE(!is_float(inputs[1].dtype) && inputs[1].rank() < kMaxRank,
              "the indices must be integers with fewer than ", kMaxRank, " axes");
  return Types{{has_floats ? DType::kFloat32 : DType::kInt8, inputs[1].shape + Shape{depth}}};
}

Status PanelRows::evaluate(Views inputs, Views outputs) const {
  constexpr int64_t kWidth = QuantizedPanels::kWidth;
  const TensorView& table = inputs[0];
  for (int64_t i = 0; i < inputs[1].type.elements(); ++i) {
    const int64_t index = inputs[1].get_integer(i);
    DGN_REQUIRE(index >= (wrap ? -rows : 0) && index < rows, "the index ", index,
                " is out of range for an axis of size ", rows);
    const int64_t row = index < 0 ? index + rows : index;
    if (table.type.dtype == DType::kInt8) {
      const int8_t* first = table.as<int8_t>() + panels().place(row, 0).byte;
      int8_t* out = outputs[0].as<int8_t>() + i * depth;
      for (int64_t k = 0; k < depth; ++k) out[k] = first[k / 4 * QuantizedPanels::kGroupBytes + k % 4];
      continue;
    }
    const int64_t first = row / kWidth * depth * kWidth + row % kWidth;
    float* out = outputs[0].as<float>() + i * depth;
    if (table.type.dtype == DType::kFloat32) {
      for (int64_t k = 0; k < depth; ++k) out[k] = table.as<float>()[first + k * kWidth];
    } else {
      for (int64_t k = 0; k < depth; ++k) out[k] = from_half(table.as<uint16_t>()[first + k * kWidth]);
    }
  }
  return {};
}

Result<Types> IntegerConv::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 3, 4));
  DGN_TRY(expect_image(inputs[0]));
  const Shape& x = inputs[0].shape;
  DGN_REQUIRE(kernel.size() == x.size() - 2 && groups > 0 && channels % groups == 0 && x.back() % groups == 0,
              "the kernel must have one size for each spatial axis, and the groups must divide the channels");
  DGN_TRY(TensorType{DType::kInt8, kernel + Shape{x.back()}}.validate());
  DGN_LET(const Shape size, window.output_size(spatial_sizes(x, true), kernel));
  return infer_layer(*this, inputs, panels(x), image_shape(x[0], channels, size, true));
}

Status IntegerConv::evaluate(Views inputs, Views outputs) const {
  const QuantizedPanels layout = panels(inputs[0].shape());
  const Image image(inputs[0].shape(), true);
  const Image filter(image_shape(1, image.channels / groups, kernel, true), true);
  Encoding encoding;
  for_each_element(Image(outputs[0].shape(), true), [&](int64_t n, int64_t channel, auto point, int64_t at) {
    if (channel == 0 && point == Image::Point{})
      encoding = encoding_of(input, inputs[0], image.offset(n, 0, 0), image.channels * image.pixels());
    finish(*this, layout, encoding, inputs, outputs[0], at, [&](auto add) {
      for_each_tap(
          window.taps(point, filter.size, image.size), [&](const Image::Point& tap, const Image::Point& position) {
            const int64_t pixel = image.offset(n, channel / layout.columns * filter.channels, image.pixel(position));
            for (int64_t c = 0; c < filter.channels; ++c) add(filter.offset(0, c, filter.pixel(tap)), pixel + c);
          });
    });
  });
  return {};
}

bool IntegerDepthwise::can_take(const Shape& kernel, const Window& window) {
  constexpr int64_t kMostTaps = 64;
  return kernel.size() == 2 && window.validate(kernel).ok() && std::ranges::max(kernel) <= kMostTaps &&
         window.stride[1] <= 2 && window.dilation[1] <= kMostTaps;
}

Result<Types> IntegerDepthwise::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 3, 4));
  const Shape& x = inputs[0].shape;
  DGN_REQUIRE(
      inputs[0].dtype == DType::kUInt8 && x.size() == 4 && x[3] == channels && weight_bits == 8 &&
          can_take(kernel, window),
      "the input must be a quantized 2-D image with the layer's channels, with 8-bit weights and a supported window");
  DGN_LET(const Shape size, window.output_size(spatial_sizes(x, true), kernel));
  return infer_layer(*this, inputs, panels(), image_shape(x[0], channels, size, true));
}

Status IntegerDepthwise::evaluate(Views inputs, Views outputs) const {
  const Image image(inputs[0].shape(), true);
  for_each_element(Image(outputs[0].shape(), true), [&](int64_t n, int64_t channel, auto point, int64_t at) {
    finish(*this, panels(), input, inputs, outputs[0], at, [&](auto add) {
      for_each_tap(window.taps(point, as_point(kernel, 1), image.size),
                   [&](const Image::Point& tap, const Image::Point& position) {
                     add(depth_of(tap[1], tap[2]), image.offset(n, channel, image.pixel(position)));
                   });
    });
  });
  return {};
}

const IntegerLinear* as_integer_layer(const Op& op) {
  if (const auto* conv = op.as<IntegerConv>()) return conv;
  if (const auto* depthwise = op.as<IntegerDepthwise>()) return depthwise;
  return op.as<IntegerLinear>();
}

void add_quantized(OpRegistry& registry) {
  registry.add<IntegerDepthwise>();
  registry.add<FakeQuantize>();
  registry.add<IntegerLinear>();
  registry.add<BlockLinear>();
  registry.add<RoutedBlockLinear>();
  registry.add<PanelRows>();
  registry.add<IntegerConv>();
}

}  // namespace dragonet::ops
