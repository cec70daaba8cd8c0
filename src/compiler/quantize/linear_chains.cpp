#include "compiler/quantize/linear_chains.h"

#include "compiler/graph/layers.h"
#include "compiler/graph/rewriter.h"
#include "ops/pool.h"
#include "ops/reduce.h"

namespace dragonet::quantize {
namespace {

// The NPU processes this many channels at a time.
constexpr int64_t kLaneChannels = 32;

bool is_pointwise_conv(const Graph& graph, const Node& node) {
  const auto* conv = node.op.as<ops::Conv>();
  if (conv == nullptr || !has_constant_parameters(graph, node) || node.inputs.size() != 3 || graph.is_dynamic(node))
    return false;
  const TensorType& weight = graph.type(node.inputs[ops::kWeight]);
  const ops::Window& window = conv->window;
  return weight.dtype == DType::kFloat32 && weight.rank() == 4 && conv->groups == 1 &&
         window.is_pointwise(weight.shape.slice(2, 4));
}

// Merges two 1x1 convolutions. A bottleneck within one block of channels saves no work, and costs a pass over the
// image.
Status join_bottleneck(Rewriter& rewriter, const Node& first, const Node& second) {
  constexpr int64_t kLeastPixels = 1024;
  const Graph& graph = rewriter.graph();
  const Shape image = graph.type(first.inputs[0]).shape;
  const int64_t between = graph.type(first.outputs[0]).shape[1];
  const int64_t outputs = graph.type(second.outputs[0]).shape[1];
  if (!activation_of(first.op).empty() || image[1] > kLaneChannels || between > image[1] || outputs <= between ||
      image[2] * image[3] < kLeastPixels)
    return {};
  const auto matrix = [&](ValueId id, const Shape& shape) {
    return Tensor{{DType::kFloat32, shape}, graph.constant(id).bytes};
  };
  const Tensor later = matrix(second.inputs[ops::kWeight], {outputs, between});
  DGN_LET(const auto weight,
          evaluate(ops::MatMul{}, std::array{later, matrix(first.inputs[ops::kWeight], {between, image[1]})}));
  DGN_LET(const auto bias, evaluate(ops::Linear{}, std::array{matrix(first.inputs[ops::kBias], {1, between}), later,
                                                              graph.constant(second.inputs[ops::kBias])}));
  const ValueIds inputs = {first.inputs[0],
                           rewriter.constant({{DType::kFloat32, {outputs, image[1], 1, 1}}, weight[0].bytes}),
                           rewriter.constant({{DType::kFloat32, {outputs}}, bias[0].bytes})};
  return rewriter.replace(second.op, inputs, &second);
}

bool is_sliding_average(const ops::Pool* pool) {
  return pool != nullptr && pool->pooling == ops::Pooling::kAverage && pool->divisor == 0 &&
         pool->window.stride.all_are(1) && pool->window.dilation.all_are(1) && pool->kernel.all_are(3);
}

// Returns whether a node averages a large image that has other uses too, as in squeeze-and-excitation. A classifier's
// final mean does not qualify.
bool is_squeeze(const Rewriter& rewriter, const Node& node) {
  constexpr int64_t kLeastPixels = 196;
  const auto* pool = node.op.as<ops::AdaptivePool>();
  const auto* reduce = node.op.as<ops::Reduce>();
  const bool is_mean = (pool != nullptr && pool->pooling == ops::Pooling::kAverage && pool->size.all_are(1)) ||
                       (reduce != nullptr && reduce->function == "mean" && reduce->axes == Dims{2, 3});
  return is_mean && rewriter.graph().type(node.inputs[0]).shape.slice(2, 4).product() >= kLeastPixels &&
         rewriter.sole_producer(node.inputs[0]) == nullptr;
}

// An average that counts its padding would dilute the bias, so it becomes a depthwise convolution that adds the bias
// afterwards.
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

// Convolving first pays, since convolutions cost the NPU far less than averages do.
Status swap_with_average(Rewriter& rewriter, const Node* average, const Node& layer) {
  const Shape weight = rewriter.graph().type(layer.inputs[ops::kWeight]).shape;
  if (2 * round_up(weight[0], kLaneChannels) > weight[1] || rewriter.graph().is_dynamic(*average)) return {};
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

Status shorten_linear_chains(Graph& graph, const std::function<bool(const Node&)>& may_move) {
  return Rewriter::run(graph, "shorten linear chains", [&](Rewriter& rewriter, const Node& node) -> Status {
    if (!is_pointwise_conv(graph, node) || !may_move(node)) return {};
    const Node* before = rewriter.sole_producer(node.inputs[0]);
    if (before == nullptr || !may_move(*before)) return {};
    return is_pointwise_conv(graph, *before) ? join_bottleneck(rewriter, *before, node)
                                             : swap_with_average(rewriter, before, node);
  });
}

}  // namespace dragonet::quantize
