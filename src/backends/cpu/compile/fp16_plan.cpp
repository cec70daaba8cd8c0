#include "backends/cpu/compile/fp16_plan.h"

#include "backends/cpu/kernels/half_step.h"
#include "backends/cpu/kernels/winograd.h"
#include "compiler/graph/layers.h"
#include "compiler/graph/value_ranges.h"
#include "ops/conv.h"
#include "ops/strided_attention.h"

namespace dragonet::cpu {
namespace {

bool attends(const Node& node) {
  return node.op.as<ops::Attention>() != nullptr || node.op.as<ops::StridedAttention>() != nullptr;
}

// Returns whether a convolution has an fp16 kernel that is faster than its fp32 kernels.
bool is_faster_in_fp16(const Op& op, TypeList inputs, const TensorType& output) {
  const ops::Conv& conv = *op.as<ops::Conv>();
  const Shape kernel = ops::spatial_sizes(inputs[ops::kWeight].shape, true);
  if (WeightLayout::of(op, inputs).packing == Packing::kTaps) return has_half_depthwise(conv.window, kernel);
  // Winograd's algorithm needs fp32's precision. It wins if it saves more than the half that fp16 saves.
  return conv.groups > 1 ||
         !Winograd::choose(*supported_isas().front(), {conv.window, inputs[0].shape, kernel, output.shape}, 0.5);
}

bool computes_in_half(const Graph& graph, const Node& node, const std::map<ValueId, int64_t>& merged_groups) {
  if (!node.quantization || !node.quantization->half) return false;
  const Types inputs = graph.types(node.inputs);
  // No fast kernel takes an empty tensor.
  if (std::ranges::count(inputs, 0, &TensorType::elements) > 0) return false;
  if (attends(node)) return true;
  const ValueId weight = node.inputs[ops::kWeight];
  if (WeightLayout::of(node.op, inputs).packing == Packing::kNone || !graph.is_constant(weight)) return false;
  return node.op.as<ops::Conv>() == nullptr ||
         (!merged_groups.contains(weight) && is_faster_in_fp16(node.op, inputs, graph.type(node.outputs[0])));
}

bool may_read_in_half(const Node& node, size_t input) {
  return attends(node) ? input < 3 : input == 0 || input == ops::kResidual;
}

}  // namespace

bool has_fp16_form(const Graph& graph, const Node& node) {
  // These limit the largest weight. Below the range, most weights would be subnormal. Above it, sums would soon
  // overflow.
  constexpr double kLeastHalfWeight = 0x1p-10;
  constexpr double kMostHalfWeight = 120;
  if (node.op.as<ops::Attention>() != nullptr) return graph.type(node.outputs[0]).dtype == DType::kFloat32;
  if (!has_constant_parameters(graph, node) || node.op.as<ops::ConvTranspose>() != nullptr) return false;
  const Tensor weight = graph.constant(node.inputs[ops::kWeight]);
  if (weight.type.dtype != DType::kFloat32) return false;
  if (const auto* conv = node.op.as<ops::Conv>(); conv != nullptr && conv->groups == weight.type.shape[0]) {
    const Shape kernel = ops::spatial_sizes(weight.type.shape, conv->channels_last);
    if (conv->groups < kMaxLanes || weight.type.elements() != conv->groups * kernel.product() ||
        !has_half_depthwise(conv->window, kernel))
      return false;
  }
  const ops::Interval bounds = bounds_of(weight.view());
  const double largest = std::max(-bounds.low, bounds.high);
  return largest >= kLeastHalfWeight && largest <= kMostHalfWeight;
}

std::vector<HalfUse> plan_fp16(const Graph& graph, const std::map<ValueId, int64_t>& merged_groups) {
  std::vector<HalfUse> uses(graph.nodes.size());
  // A tensor stays in fp32 if any reader needs fp32, as a norm does for a transformer's residual stream.
  std::vector<bool> needs_floats(graph.values.size());
  for (const ValueId id : graph.outputs) needs_floats[id] = true;
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    uses[index].computes = computes_in_half(graph, node, merged_groups);
    const bool passes = forwards_fp16(node.op) && !needs_floats[node.outputs[0]];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!passes && !(uses[index].computes && may_read_in_half(node, i))) needs_floats[node.inputs[i]] = true;
    }
  }
  std::vector<bool> is_half(graph.values.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    HalfUse& use = uses[index];
    for (size_t i = 0; i < node.inputs.size(); ++i) use.inputs |= is_half[node.inputs[i]] ? int64_t{1} << i : 0;
    use.computes |= use.inputs != 0;
    is_half[node.outputs[0]] = use.result = use.computes && !needs_floats[node.outputs[0]];
  }
  return uses;
}

}  // namespace dragonet::cpu
