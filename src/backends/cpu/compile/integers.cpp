#include "backends/cpu/compile/integers.h"

#include <cstring>
#include <numeric>

#include "backends/cpu/compile/float_weights.h"
#include "backends/cpu/compile/quantized_storage.h"
#include "compiler/graph/layers.h"
#include "compiler/graph/spill.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/quantized_tensors.h"

namespace dragonet::cpu {
namespace {

using namespace ops;
static_assert(QuantizedPanels::kBlockDepth == QuantizedWeight::kBlock);

// With fewer output channels in a group, a panel would be mostly padding.
constexpr int64_t kLeastGroupChannels = 4;

bool has_integer_kernel(const Graph& graph, const Node& node) {
  const auto* conv = node.op.as<Conv>();
  if (conv == nullptr && node.op.as<Linear>() == nullptr) return false;
  const TensorType& weight = graph.type(node.inputs[kWeight]);
  const bool narrow = conv != nullptr && conv->groups > 1 && weight.shape[0] / conv->groups < kLeastGroupChannels;
  return !narrow && weight.elements() / weight.shape[0] <= QuantizedPanels::kMaxDepth;
}

bool has_depthwise_kernel(const Graph& graph, const Node& node) {
  const auto* conv = node.op.as<Conv>();
  if (conv == nullptr || graph.is_dynamic(node)) return false;
  const Shape& weight = graph.type(node.inputs[kWeight]).shape;
  const Shape kernel = spatial_sizes(weight, conv->channels_last);
  return conv->groups >= kMaxLanes && weight.product() == conv->groups * kernel.product() &&
         ops::IntegerDepthwise::can_take(kernel, conv->window);
}

Result<Tensor> pack_quantized(const QuantizedWeight& weight, const QuantizedPanels& layout) {
  DGN_LET(Tensor packed, Tensor::allocate(layout.type()));
  auto* bytes = packed.view().as<uint8_t>();
  const int8_t* quantized = weight.values.view().as<int8_t>();
  const int64_t depth = weight.depth();  // The layout's depth may be larger, and is then padded with zeros.
  constexpr int64_t kGroup = QuantizedPanels::kGroupBytes;
  constexpr int64_t kBlock = QuantizedPanels::kBlockDepth;
  for (int64_t row = 0; row < weight.rows(); ++row) {
    const QuantizedPanels::Place start = layout.place(row, 0);
    const int64_t first = row * depth;
    // Four consecutive weights along K are contiguous in a panel too.
    for (int64_t k = 0; k < layout.padded_depth(); k += 4) {
      uint32_t four = 0;
      if (k + 4 <= depth) {
        std::memcpy(&four, quantized + first + k, 4);
      } else if (k < depth) {
        std::memcpy(&four, quantized + first + k, depth - k);
      }
      int64_t at = k / 4 * kGroup;
      if (layout.bits == 4) {
        const int64_t block = k / kBlock * QuantizedPanels::kBlockBytes;
        if (k % kBlock == 0) bytes[start.multiplier + block] = weight.multiplier(first + k);
        at = block + k % kBlock / 8 * kGroup;
        uint32_t earlier = 0;
        std::memcpy(&earlier, bytes + start.byte + at, 4);
        // Flipping a nibble's sign bit adds 8.
        four = earlier | ((four & 0x0f0f0f0fU) ^ 0x08080808U) << (k % 8);
      }
      std::memcpy(bytes + start.byte + at, &four, 4);
    }
  }
  release_pages(weight.values.bytes);
  return packed;
}

Result<Tensor> pack_channels(const QuantizedWeight& weight, const Tensor& bias, const QuantizedPanels& layout) {
  DGN_LET(Tensor packed, Tensor::allocate(layout.channels_type()));
  const int8_t* quantized = weight.values.view().as<int8_t>();
  const int64_t padded = layout.padded_columns();
  for (int64_t row = 0; row < weight.rows(); ++row) {
    int total = 0;
    for (int64_t i = row * weight.depth(), end = i + weight.depth(); i < end; i += QuantizedWeight::kBlock)
      total += std::accumulate(quantized + i, quantized + std::min(i + QuantizedWeight::kBlock, end), 0) *
               weight.multiplier(i);
    float* own = packed.view().as<float>() + row / layout.columns * 3 * padded + row % layout.columns;
    own[0] = weight.scales[row];
    own[padded] = bias.view().as<float>()[row] + weight.bias_shifts[row];
    own[2 * padded] = static_cast<float>(total);
  }
  release_pages(weight.values.bytes);
  return packed;
}

Result<ValueId> fake_quantized(Rewriter& rewriter, ValueId id, const Encoding& encoding) {
  if (!encoding) return id;
  if (!rewriter.graph().is_constant(id)) return rewriter.emit(FakeQuantize{encoding}, {id});
  DGN_LET(const Tensor tensor, transformed(rewriter.graph().constant(id), FakeQuantize{encoding}));
  return rewriter.constant(tensor);
}

Result<ValueId> emit_depthwise(Rewriter& rewriter, const Node& node) {
  const QuantizedWeight& weight = *node.quantization->weight;
  const Conv& conv = *node.op.as<Conv>();
  const ops::IntegerDepthwise op{{node.quantization->input(0), 8, weight.rows(), conv.activation},
                                 spatial_sizes(weight.values.type.shape, true),
                                 conv.window};
  const QuantizedPanels layout = op.panels();
  DGN_LET(const Tensor panels, Tensor::allocate(layout.type()));
  for (int64_t i = 0; i < weight.values.type.elements(); ++i) {
    const int64_t tap = i % weight.depth();
    panels.view()
        .as<int8_t>()[layout.place(i / weight.depth(), op.depth_of(tap / op.kernel[1], tap % op.kernel[1])).byte] =
        weight.values.view().as<int8_t>()[i];
  }
  DGN_LET(const Tensor channels, pack_channels(weight, rewriter.graph().constant(node.inputs[kBias]), layout));
  ValueIds inputs = node.inputs;
  DGN_LET(inputs[0], rewriter.emit(Requantize{{}, op.input}, {inputs[0]}));
  inputs[kWeight] = rewriter.constant(panels);
  inputs[kBias] = rewriter.constant(channels);
  return rewriter.emit(op, inputs);
}

Result<ValueIds> fake_quantized_operands(Rewriter& rewriter, const Node& node) {
  ValueIds inputs = node.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    DGN_LET(inputs[i], fake_quantized(rewriter, inputs[i], node.quantization->input(i)));
  }
  return inputs;
}

}  // namespace

bool can_read_quantized(const Graph& graph, const Node& node) {
  const TensorType& result = graph.type(node.outputs[0]);
  if (result.rank() != 4 || result.dtype != DType::kFloat32 || graph.is_dynamic(node)) return false;
  const std::string_view name = node.op.name();
  if (name == "add") return graph.type(node.inputs[0]) == graph.type(node.inputs[1]);
  // The average of a large window may be far smaller than the input's scale, so quantization would lose it.
  constexpr int64_t kMostTaps = 9;
  return name == "concat" || (name == "avg_pool" && node.op.as<Pool>()->kernel.product() <= kMostTaps);
}

Status lower_operand_quantization(Graph& graph) {
  return Rewriter::run(graph, "lower the quantization of operands", [](Rewriter& rewriter, const Node& node) -> Status {
    const Quantization* plan = node.quantization.get();
    if (plan == nullptr || plan->half || plan->weight || plan->output || node.op.as<FakeQuantize>() != nullptr)
      return {};
    DGN_LET(const ValueIds inputs, fake_quantized_operands(rewriter, node));
    return rewriter.replace(node.op, inputs);
  });
}

std::optional<IntegerForm> integer_form(const Graph& graph, const Node& node, const Precision& precision) {
  const auto* gather = node.op.as<Gather>();
  if (gather != nullptr && gather->axis == 0 && graph.is_constant(node.inputs[0]) &&
      graph.type(node.inputs[0]).rank() == 2)
    return IntegerForm{.weight = IntegerForm::Weight::kTable};
  // A routed layer quantizes its input in blocks at any precision, so it needs no calibrated range.
  if (is_routed(node.op) && graph.is_constant(node.inputs[kWeight]) && graph.is_constant(node.inputs[kBias]) &&
      graph.type(node.inputs[kWeight]).shape[1] <= QuantizedPanels::kMaxDepth)
    return IntegerForm{.weight = IntegerForm::Weight::kBlocks};
  if (!has_constant_parameters(graph, node)) return std::nullopt;
  if (has_depthwise_kernel(graph, node) && precision.activations == Activations::kInt8 && precision.weight_bits == 8)
    return IntegerForm{
        .inputs = {IntegerForm::Operand::kQuantized}, .weight = IntegerForm::Weight::kChannels, .is_optional = true};
  if (!has_integer_kernel(graph, node)) return std::nullopt;
  return IntegerForm{.inputs = {IntegerForm::Operand::kQuantized}, .weight = IntegerForm::Weight::kBlocks};
}

IntegerLayers::IntegerLayers(std::span<const Graph> partitions) {
  for (const Graph& graph : partitions) {
    for (const Node& node : graph.nodes) {
      const Quantization* plan = node.quantization.get();
      if (plan != nullptr && plan->weight && plan->weight->bits == 8 && plan->input(0) &&
          has_integer_kernel(graph, node))
        layer_weights_.push_back(plan->weight);
    }
  }
}

Result<Tensor> IntegerLayers::panels_of(const std::shared_ptr<const QuantizedWeight>& weight,
                                        const QuantizedPanels& layout) {
  const auto [entry, is_new] = panels_.try_emplace({weight, layout.groups, layout.depth});
  if (is_new) {
    DGN_LET(entry->second, pack_quantized(*weight, layout));
  }
  return entry->second;
}

Result<ValueId> IntegerLayers::emit_layer(Rewriter& rewriter, const Node& node, ValueIds inputs) {
  const Graph& graph = rewriter.graph();
  const QuantizedWeight& weight = *node.quantization->weight;
  const auto* conv = node.op.as<Conv>();
  const IntegerLinear linear{node.quantization->input(0), weight.bits, weight.rows(), activation_of(node.op)};
  const int64_t groups = conv != nullptr ? conv->groups : 1;
  const QuantizedPanels layout{weight.bits, groups, weight.rows() / groups, weight.depth()};
  DGN_LET(const Tensor channels, pack_channels(weight, graph.constant(inputs[kBias]), layout));
  DGN_LET(const Tensor quantized, panels_of(node.quantization->weight, layout));
  // The layer quantizes its input itself, so a FakeQuantize with the same encoding is redundant.
  const Node* source = rewriter.producer(inputs[0]);
  const auto* fake_quantize = source != nullptr ? source->op.as<FakeQuantize>() : nullptr;
  if (fake_quantize != nullptr && fake_quantize->encoding == linear.input) inputs[0] = source->inputs[0];
  inputs[kWeight] = rewriter.constant(quantized);
  inputs[kBias] = rewriter.constant(channels);
  const bool in_blocks =
      node.quantization->in_blocks && linear.input == Encoding{8} && layout.depth % QuantizedPanels::kBlockDepth == 0;
  if (conv == nullptr) return rewriter.emit(in_blocks ? Op(BlockLinear{linear}) : Op(linear), inputs);
  const Shape kernel = spatial_sizes(weight.values.type.shape, true);
  const Window& window = conv->window;
  const bool pointwise = window.is_pointwise(kernel) && conv->groups == 1;
  return rewriter.emit(pointwise ? Op(linear) : Op(IntegerConv{linear, kernel, window, conv->groups}), inputs);
}

Result<ValueId> IntegerLayers::emit_routed(Rewriter& rewriter, const Node& node) {
  const QuantizedWeight& weight = *node.quantization->weight;
  const int64_t experts = node.op.as<RoutedLinear>()->experts;
  const RoutedBlockLinear op{experts, weight.bits, weight.rows() / experts};
  const QuantizedPanels layout = op.panels({round_up(weight.depth(), QuantizedPanels::kBlockDepth)});
  DGN_LET(const Tensor channels, pack_channels(weight, rewriter.graph().constant(node.inputs[kBias]), layout));
  DGN_LET(const Tensor quantized, panels_of(node.quantization->weight, layout));
  ValueId x = node.inputs[0];
  if (layout.depth > weight.depth()) {
    DGN_LET(x, rewriter.emit(Pad{{0, 0}, {0, layout.depth - weight.depth()}}, {x}));
  }
  return rewriter.emit(op, {x, rewriter.constant(quantized), rewriter.constant(channels), node.inputs[kChoices]});
}

// Dequantizes only the rows of the embedding table that are looked up.
Result<ValueId> IntegerLayers::emit_lookup(Rewriter& rewriter, const Node& node) {
  const QuantizedWeight& table = *node.quantization->weight;
  DGN_LET(const Tensor scales, Tensor::allocate({DType::kFloat32, {table.rows(), 1}}));
  std::ranges::copy(table.scales, scales.view().as<float>());
  const bool from_panels = node.quantization->in_blocks || std::ranges::any_of(layer_weights_, [&](const auto& weight) {
                             return weight->rows() == table.rows() && have_same_bytes(weight->values, table.values);
                           });
  const PanelRows lookup{table.rows(), table.depth(), node.op.as<Gather>()->wrap};
  DGN_LET(const Tensor stored,
          from_panels ? panels_of(node.quantization->weight, {8, 1, table.rows(), table.depth()}) : table.values);
  DGN_LET(const ValueId quantized,
          rewriter.emit(from_panels ? Op(lookup) : node.op, {rewriter.constant(stored), node.inputs[1]}));
  DGN_LET(const ValueId floats, rewriter.emit(Cast{DType::kFloat32}, {quantized}));
  DGN_LET(const ValueId own_scales, rewriter.emit(node.op, {rewriter.constant(scales), node.inputs[1]}));
  return rewriter.emit(Binary{"mul"}, {floats, own_scales});
}

Result<ValueId> IntegerLayers::emit_quantized(Rewriter& rewriter, const Node& node) {
  const Quantization& plan = *node.quantization;
  if (plan.weight && node.op.as<Gather>() != nullptr) return emit_lookup(rewriter, node);
  if (plan.weight && is_routed(node.op)) return emit_routed(rewriter, node);
  if (plan.weight && plan.input(0) && has_integer_kernel(rewriter.graph(), node))
    return emit_layer(rewriter, node, node.inputs);
  if (allows_quantized_ && plan.weight && is_fixed_8_bit(plan.input(0)) && has_depthwise_kernel(rewriter.graph(), node))
    return emit_depthwise(rewriter, node);
  DGN_LET(ValueIds inputs, fake_quantized_operands(rewriter, node));
  if (plan.weight) {
    DGN_LET(const Tensor weight, plan.weight->real());
    DGN_LET(const Tensor bias, plan.weight->shifted(rewriter.graph().constant(inputs[kBias])));
    inputs[kWeight] = rewriter.constant(weight);
    inputs[kBias] = rewriter.constant(bias);
  }
  return rewriter.emit(node.op, inputs);
}

Status IntegerLayers::lower_quantization(Graph& graph) {
  allows_quantized_ = !graph.is_dynamic();
  return Rewriter::run(graph, "lower quantization", [&](Rewriter& rewriter, const Node& node) -> Status {
    if (!node.quantization || node.quantization->half || node.op.as<FakeQuantize>() != nullptr) return {};
    DGN_LET(const ValueId exact, emit_quantized(rewriter, node));
    DGN_LET(const ValueId result, fake_quantized(rewriter, exact, node.quantization->output));
    return rewriter.replace({result});
  });
}

}  // namespace dragonet::cpu
