#include <cmath>

#include "backends/qnn/compile/rewrites.h"
#include "compiler/graph/rewriter.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/resize.h"

namespace dragonet::qnn {
namespace {

// Resizes the last axis of `x` as the resize `node` does its spatial `axis`, from the node's input encoding to
// `result`.
Result<ValueId> blend_last_axis(Rewriter& rewriter, Node node, int axis, ValueId x, const Encoding& result) {
  // A row's quantized weights add up to this, so that a flat image stays flat.
  constexpr int64_t kWhole = 128;
  const ops::Resize op = *node.op.as<ops::Resize>();
  const int64_t size = rewriter.graph().type(x).shape.back();
  const int64_t length = op.size[axis];
  DGN_LET(const Tensor weight, Tensor::allocate({DType::kFloat32, {length, size}}));
  QuantizedWeight quantized_weight{.bias_shifts = std::vector<float>(length)};
  DGN_LET(quantized_weight.values, Tensor::allocate({DType::kInt8, {length, size}}));
  for (int64_t row = 0; row < length; ++row) {
    const ops::Resize::Blend blend = op.blend<float>(axis, row, size);
    std::vector<int64_t> quantized(size);
    int64_t left = kWhole;
    for (int i = 0; i < blend.count; ++i) {
      const int64_t share = i + 1 < blend.count ? std::lround(blend.weight[i] * kWhole) : left;
      quantized[blend.position[i]] += share;
      left -= share;
    }
    // A weight of kWhole does not fit int8, so such a row is halved and its scale doubled.
    const int64_t step = std::ranges::count(quantized, kWhole) > 0 ? 2 : 1;
    quantized_weight.scales.push_back(static_cast<float>(step) / kWhole);
    for (int64_t i = 0; i < size; ++i) {
      quantized_weight.values.view().set_integer(row * size + i, quantized[i] / step);
      weight.view().set(row * size + i, static_cast<double>(quantized[i]) / kWhole);
    }
  }
  node.quantization = std::make_shared<Quantization>(Quantization{
      {node.quantization->input(0)}, result, std::make_shared<QuantizedWeight>(std::move(quantized_weight))});
  DGN_LET(const ValueId bias, rewriter.filled({DType::kFloat32, {length}}, 0));
  return rewriter.emit(ops::Linear{}, {x, rewriter.constant(weight), bias}, &node);
}

Status resize_output(Rewriter& rewriter, const Node& node) {
  // A matmul's work grows with the length of the side that it reads.
  constexpr int64_t kLongestSide = 256;
  constexpr int64_t kLeastSide = 8;
  const Graph& graph = rewriter.graph();
  const auto* op = node.op.as<ops::Resize>();
  if (op == nullptr || op->mode != ops::Interpolation::kLinear || op->size.size() != 2 || !node.quantization ||
      node.quantization->input(0).bits != 8 || node.quantization->output.bits != 8 ||
      std::ranges::count(graph.outputs, node.outputs[0]) == 0)
    return {};
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t side = graph.type(node.inputs[0]).shape[axis + 2];
    if (side < kLeastSide || side > kLongestSide || op->size[axis] < 2 * side) return {};
  }
  ValueId x = node.inputs[0];
  for (int axis = 0; axis < 2; ++axis) {
    DGN_LET(x, rewriter.emit(ops::Transpose{{0, 1, 3, 2}}, {x}));
    DGN_LET(x, blend_last_axis(rewriter, node, axis, x,
                               axis == 0 ? node.quantization->input(0) : node.quantization->output));
  }
  return rewriter.replace({x});
}

}  // namespace

Status resize_outputs_by_matmuls(Graph& graph) { return Rewriter::run(graph, "resize outputs", resize_output); }

}  // namespace dragonet::qnn
