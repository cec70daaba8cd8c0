#include "backends/cpu/compile/rewrites.h"

#include <cstring>

#include "backends/cpu/isa/isa.h"
#include "compiler/graph/layers.h"
#include "compiler/graph/rewriter.h"
#include "compiler/passes/deviations.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/quantized_tensors.h"
#include "ops/resize.h"
#include "ops/rotary.h"

namespace dragonet::cpu {
namespace {

using namespace ops;

// For the other operators, the reference kernel costs no more than the conversions would.
bool is_worth_widening(const Op& op) {
  return is_layer(op) || is_routed(op) || op.as<MatMul>() != nullptr || op.as<Attention>() != nullptr ||
         op.as<Softmax>() != nullptr || op.as<LayerNorm>() != nullptr || op.as<Pool>() != nullptr ||
         op.as<Resize>() != nullptr;
}

Status widen(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (!is_worth_widening(node.op) || !is_narrow(graph.type(node.outputs[0]).dtype)) return {};
  const Cast wider{DType::kFloat32};
  ValueIds inputs;
  for (const ValueId id : node.inputs) {
    if (!is_float(graph.type(id).dtype)) {
      inputs.push_back(id);
    } else if (graph.is_constant(id)) {
      DGN_LET(const Tensor tensor, transformed(graph.constant(id), wider));
      inputs.push_back(rewriter.constant(tensor));
    } else {
      DGN_LET(inputs.emplace_back(), rewriter.emit(wider, {id}));
    }
  }
  DGN_LET(const ValueId result, rewriter.emit(node.op, inputs));
  return rewriter.replace(Cast{graph.type(node.outputs[0]).dtype}, {result});
}

Status fuse_residual(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (node.op.name() != "add" || node.quantization || graph.type(node.inputs[0]) != graph.type(node.inputs[1]))
    return {};
  if (graph.is_dynamic(node.inputs[0]) != graph.is_dynamic(node.inputs[1])) return {};
  for (const int side : {0, 1}) {
    const Node* layer = rewriter.sole_producer(node.inputs[side]);
    if (layer == nullptr || !is_bare_layer(layer->op, layer->inputs.size())) continue;
    if (layer->quantization && layer->quantization->output) continue;
    ValueIds inputs = layer->inputs;
    inputs.push_back(node.inputs[1 - side]);
    return rewriter.replace(with_activation(layer->op, node.op.as<Binary>()->activation).value_or(layer->op), inputs,
                            layer);
  }
  return {};
}

// Returns the node that produces a value, if it has this name, fixed shapes, and no quantization or activation.
const Node* plain_producer(const Rewriter& rewriter, ValueId id, std::string_view name) {
  const Node* node = passes::made_by(rewriter, id, name);
  return node != nullptr && !node->quantization && !rewriter.graph().is_dynamic(*node) ? node : nullptr;
}

// Returns whether `turned` is concat(-b, a), where a and b are the halves of `x` along its last axis.
bool is_quarter_turn(const Rewriter& rewriter, ValueId turned, ValueId x) {
  const TensorType& type = rewriter.graph().type(x);
  const Node* joined = plain_producer(rewriter, turned, "concat");
  if (joined == nullptr || joined->inputs.size() != 2 || rewriter.graph().type(turned) != type) return false;
  const auto is_half = [&](ValueId id, int64_t number) {
    const Node* node = plain_producer(rewriter, id, "slice");
    const auto* slice = node != nullptr && node->inputs[0] == x ? node->op.as<Slice>() : nullptr;
    return slice != nullptr && slice->axis == type.rank() - 1 && slice->step == 1 &&
           slice->length * 2 == type.shape.back() && slice->start == number * slice->length;
  };
  const Node* negated = plain_producer(rewriter, joined->inputs[0], "neg");
  return negated != nullptr && is_half(negated->inputs[0], 1) && is_half(joined->inputs[1], 0);
}

Status fuse_rotary(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const TensorType& type = graph.type(node.outputs[0]);
  if (node.op.name() != "add" || node.quantization || !node.op.as<Binary>()->activation.empty() ||
      type.dtype != DType::kFloat32 || type.elements() == 0)
    return {};
  const Node* straight = plain_producer(rewriter, node.inputs[0], "mul");
  const Node* crossed = plain_producer(rewriter, node.inputs[1], "mul");
  if (straight == nullptr || crossed == nullptr) return {};
  const ValueIds inputs = {straight->inputs[0], straight->inputs[1], crossed->inputs[1]};
  if (graph.type(inputs[0]) != type || graph.type(inputs[1]) != graph.type(inputs[2]) ||
      !is_quarter_turn(rewriter, crossed->inputs[0], inputs[0]))
    return {};
  // The angles must vary along the last axis, and apart from that only along one run of adjacent axes.
  const Shape angles = graph.type(inputs[1]).shape.with_rank(type.rank());
  int end = type.rank() - 1;
  while (end > 0 && angles[end - 1] == 1) --end;
  int first = 0;
  while (first < end && angles[first] == 1) ++first;
  if (angles.back() != type.shape.back() || angles.slice(first, end) != type.shape.slice(first, end)) return {};
  return rewriter.replace(Rotary{type.shape.slice(end, type.rank() - 1).product()}, inputs);
}

// Returns whether `id` has one float for each channel of `image`. With `per_image`, it may also vary along the batch.
bool is_per_channel(const Graph& graph, ValueId id, const TensorType& image, bool per_image) {
  const TensorType& type = graph.type(id);
  const auto is_for = [&](int64_t images) {
    return type == TensorType{DType::kFloat32, {images, 1, 1, image.shape[3]}};
  };
  return is_for(1) || (per_image && is_for(image.shape[0]));
}

Status fuse_channel_scale(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const auto* binary = node.op.as<Binary>();
  if (binary == nullptr || node.quantization) return {};
  const TensorType image = graph.type(node.outputs[0]);
  if (image.rank() != 4 || image.dtype != DType::kFloat32 || image.elements() == 0 ||
      image.shape[1] * image.shape[2] == 1)
    return {};
  const int side = graph.type(node.inputs[0]) == image ? 0 : 1;
  const ValueId other = node.inputs[1 - side];
  const Node* source = rewriter.sole_producer(node.inputs[side]);
  if (graph.type(node.inputs[side]) != image) return {};
  if (binary->function == "mul" && is_per_channel(graph, other, image, true)) {
    const auto* concat = source != nullptr && !source->quantization ? source->op.as<Concat>() : nullptr;
    ValueIds inputs = concat != nullptr && concat->axis == 3 ? source->inputs : ValueIds{node.inputs[side]};
    inputs.push_back(other);
    // Adding -0 changes nothing, not even a zero's sign.
    DGN_LET(inputs.emplace_back(), rewriter.filled({DType::kFloat32, {image.shape[3]}}, -0.0));
    return rewriter.replace(ScaleChannels{binary->activation}, inputs);
  }
  const auto* scale = source != nullptr ? source->op.as<ScaleChannels>() : nullptr;
  if (binary->function != "add" || scale == nullptr || !scale->activation.empty() || !graph.is_constant(other) ||
      !is_per_channel(graph, other, image, false))
    return {};
  const Tensor earlier = graph.constant(source->inputs.back());
  if (std::ranges::any_of(std::span(earlier.view().as<float>(), image.shape[3]),
                          [](float shift) { return shift != 0; }))
    return {};
  ValueIds inputs = source->inputs;
  inputs.back() = rewriter.constant({earlier.type, graph.constant(other).bytes});
  return rewriter.replace(ScaleChannels{binary->activation}, inputs);
}

// Returns the weight with `count` times the input channels. Each filter keeps its values in its own group's part, and
// has zeros elsewhere.
Result<Tensor> pad_to_merged_groups(const Tensor& weight, int64_t columns, int64_t count) {
  TensorType type = weight.type;
  const int64_t run = type.shape.back() * size_of(type.dtype);
  const int64_t taps = type.elements() / type.shape[0] / type.shape.back();
  type.shape.back() *= count;
  DGN_LET(Tensor merged, Tensor::allocate(type));
  for (int64_t i = 0; i < type.shape[0] * taps; ++i)
    std::memcpy(merged.view().data + (i * count + i / taps / columns % count) * run, weight.bytes.data() + i * run,
                run);
  return merged;
}

Status merge_groups(Rewriter& rewriter, const Node& node, std::map<ValueId, int64_t>& counts) {
  // A layer with fewer multiply-adds gains nothing from merging.
  constexpr double kLeastWork = 1e6;
  const Graph& graph = rewriter.graph();
  const auto* conv = node.op.as<Conv>();
  if (conv == nullptr || !conv->channels_last || !graph.is_constant(node.inputs[kWeight]) ||
      graph.work(node) < kLeastWork)
    return {};
  const Tensor weight = graph.constant(node.inputs[kWeight]);
  const int64_t columns = weight.type.shape[0] / conv->groups;
  const QuantizedWeight* quantized = node.quantization ? node.quantization->weight.get() : nullptr;
  int64_t count = kPanelWidth / columns;
  while (count > 1 && conv->groups % count != 0) --count;
  const bool is_depthwise = columns == 1 && weight.type.shape.back() == 1;
  if (count <= 1 || is_depthwise || (quantized != nullptr && !quantized->multipliers.empty())) return {};
  Node merged = node;
  if (quantized != nullptr) {
    auto wider = std::make_shared<QuantizedWeight>(*quantized);
    DGN_LET(wider->values, pad_to_merged_groups(quantized->values, columns, count));
    merged.quantization =
        std::make_shared<Quantization>(Quantization{node.quantization->inputs, node.quantization->output, wider});
  }
  DGN_LET(const Tensor wider, pad_to_merged_groups(weight, columns, count));
  merged.inputs[kWeight] = rewriter.constant(wider);
  counts[merged.inputs[kWeight]] = count;
  Conv op = *conv;
  op.groups /= count;
  return rewriter.replace(op, merged.inputs, &merged);
}

}  // namespace

Result<std::map<ValueId, int64_t>> merge_narrow_groups(Graph& graph) {
  std::map<ValueId, int64_t> counts;
  DGN_TRY(Rewriter::run(graph, "merge narrow groups",
                        [&](Rewriter& rewriter, const Node& node) { return merge_groups(rewriter, node, counts); }));
  return counts;
}

Status widen_to_fp32(Graph& graph) { return Rewriter::run(graph, "widen to fp32", widen); }
Status fuse_rotaries(Graph& graph) { return Rewriter::run(graph, "fuse rotaries", fuse_rotary); }
Status fuse_channel_scales(Graph& graph) {
  return graph.is_dynamic() ? Status() : Rewriter::run(graph, "fuse channel scales", fuse_channel_scale);
}
Status fuse_residuals(Graph& graph) { return Rewriter::run(graph, "fuse residuals", fuse_residual); }

}  // namespace dragonet::cpu
