#include "compiler/quantize/late_averages.h"

#include "compiler/graph/layers.h"
#include "compiler/graph/rewriter.h"
#include "ops/pool.h"
#include "ops/reduce.h"

namespace dragonet::quantize {
namespace {

bool halves_channels(const Graph& graph, const Node& node) {
  const auto* conv = node.op.as<ops::Conv>();
  if (conv == nullptr || !has_constant_parameters(graph, node) || node.inputs.size() != 3 || graph.is_dynamic(node))
    return false;
  const TensorType& weight = graph.type(node.inputs[ops::kWeight]);
  const ops::Window& window = conv->window;
  // The NPU works on 32 channels at a time.
  return weight.dtype == DType::kFloat32 && weight.rank() == 4 && weight.shape.slice(2, 4).all_are(1) &&
         conv->groups == 1 && window.stride.all_are(1) && window.pad_before.all_are(0) && window.pad_after.all_are(0) &&
         2 * round_up(weight.shape[0], 32) <= weight.shape[1];
}

bool is_sliding_average(const ops::Pool* pool) {
  return pool != nullptr && pool->pooling == ops::Pooling::kAverage && pool->divisor == 0 &&
         pool->window.stride.all_are(1) && pool->window.dilation.all_are(1) && pool->kernel.all_are(3);
}

// The mean of a large image that has other uses too, as in squeeze-and-excitation. A classifier's last mean stays.
bool is_squeeze(const Rewriter& rewriter, const Node& node) {
  constexpr int64_t kLeastPixels = 196;
  const auto* pool = node.op.as<ops::AdaptivePool>();
  const auto* reduce = node.op.as<ops::Reduce>();
  const bool is_mean = (pool != nullptr && pool->pooling == ops::Pooling::kAverage && pool->size.all_are(1)) ||
                       (reduce != nullptr && reduce->function == "mean" && reduce->axes == Dims{2, 3});
  return is_mean && rewriter.graph().type(node.inputs[0]).shape.slice(2, 4).product() >= kLeastPixels &&
         rewriter.sole_producer(node.inputs[0]) == nullptr;
}

// Padding that counts would thin the bias out, so the average is a depthwise convolution that adds it.
Status average_with_bias(Rewriter& rewriter, const Node& layer, const Node& average) {
  const ops::Pool& pool = *average.op.as<ops::Pool>();
  const TensorType bias = rewriter.graph().type(layer.inputs[ops::kBias]);
  const int64_t channels = bias.shape[0];
  DGN_LET(const ValueId zeros, rewriter.filled(bias, 0));
  DGN_LET(const ValueId narrow, rewriter.emit(with_activation(layer.op, {}).value_or(layer.op),
                                              {average.inputs[0], layer.inputs[ops::kWeight], zeros}));
  DGN_LET(const ValueId taps, rewriter.filled({bias.dtype, Shape{channels, 1} + pool.kernel},
                                              1 / static_cast<double>(pool.kernel.product())));
  return rewriter.replace(ops::Conv{pool.window, channels, false, activation_of(layer.op)},
                          {narrow, taps, layer.inputs[ops::kBias]});
}

Status swap_with_average(Rewriter& rewriter, const Node& layer) {
  const Node* average = rewriter.sole_producer(layer.inputs[0]);
  if (average == nullptr || rewriter.graph().is_dynamic(*average)) return {};
  const auto* pool = average->op.as<ops::Pool>();
  if (!is_sliding_average(pool) && !is_squeeze(rewriter, *average)) return {};
  if (pool != nullptr && pool->count_padding) return average_with_bias(rewriter, layer, *average);
  ValueIds inputs = layer.inputs;
  inputs[0] = average->inputs[0];
  DGN_LET(const ValueId narrow, rewriter.emit(with_activation(layer.op, {}).value_or(layer.op), inputs));
  DGN_LET(const ValueId mean, rewriter.emit(average->op, {narrow}, average));
  const ops::Activation activation = activation_of(layer.op);
  return activation.empty() ? rewriter.replace({mean}) : rewriter.replace(ops::Unary(activation), {mean});
}

}  // namespace

Status average_after_narrowing(Graph& graph, const std::function<bool(const Node&)>& is_integer) {
  return Rewriter::run(graph, "average after narrowing", [&](Rewriter& rewriter, const Node& node) {
    return halves_channels(rewriter.graph(), node) && is_integer(node) ? swap_with_average(rewriter, node) : Status();
  });
}

}  // namespace dragonet::quantize
