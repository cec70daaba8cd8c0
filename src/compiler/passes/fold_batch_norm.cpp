#include <cmath>

#include "compiler/graph/layers.h"
#include "compiler/graph/rewriter.h"
#include "compiler/passes/passes.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace dragonet::passes {
namespace {

using namespace ops;
using Affines = std::vector<BatchNorm::Affine>;

// Returns the layer that produces `id` if a scale and shift along `axis` can be folded into it, or else null.
const Node* foldable_layer(const Rewriter& rewriter, ValueId id, int64_t axis) {
  const Graph& graph = rewriter.graph();
  const Node* layer = rewriter.sole_producer(id);
  if (layer == nullptr || !is_bare_layer(layer->op, layer->inputs.size())) return nullptr;
  return axis == channel_axis(graph, *layer) && has_constant_parameters(graph, *layer) ? layer : nullptr;
}

Result<Tensor> scale_rows(const Tensor& weight, const Affines& affines) {
  if (std::ranges::all_of(affines, [](const auto& affine) { return affine.scale == 1; })) return weight;
  DGN_LET(Tensor scaled, Tensor::allocate(weight.type));
  const TensorView from = weight.view();
  const TensorView to = scaled.view();
  const int64_t length = weight.type.elements() / std::ssize(affines);
  for (int64_t row = 0; row < std::ssize(affines); ++row) {
    for (int64_t i = row * length; i < (row + 1) * length; ++i) to.set(i, from.get(i) * affines[row].scale);
  }
  return scaled;
}

// `then` is a transpose that follows the layer, or null.
Status fold_into(Rewriter& rewriter, const Node& layer, const Affines& affines, const Node* then = nullptr) {
  const Tensor old_bias = rewriter.graph().constant(layer.inputs[kBias]);
  DGN_LET(const Tensor weight, scale_rows(rewriter.graph().constant(layer.inputs[kWeight]), affines));
  DGN_LET(const Tensor bias, Tensor::allocate(old_bias.type));
  for (int64_t c = 0; c < std::ssize(affines); ++c) {
    bias.view().set(c, old_bias.view().get(c) * affines[c].scale + affines[c].shift);
  }
  DGN_LET(const ValueId result,
          rewriter.emit(layer.op, {layer.inputs[0], rewriter.constant(weight), rewriter.constant(bias)}, &layer));
  return then != nullptr ? rewriter.replace(then->op, {result}, then) : rewriter.replace({result});
}

// Decomposes a BatchNorm into x * scale + shift. Constant folding then computes the two vectors.
Status decompose(Rewriter& rewriter, const Node& node, const BatchNorm& norm) {
  const TensorType type = rewriter.graph().type(node.inputs[0]);
  DGN_LET(const Tensor epsilon, Tensor::allocate({type.dtype, {}}));
  epsilon.view().set(0, norm.epsilon);
  DGN_LET(const ValueId variance, rewriter.emit(Binary{"add"}, {node.inputs[4], rewriter.constant(epsilon)}));
  DGN_LET(const ValueId deviation, rewriter.emit(Unary{"sqrt"}, {variance}));
  DGN_LET(ValueId scale, rewriter.emit(Binary{"div"}, {node.inputs[1], deviation}));
  DGN_LET(const ValueId scaled_mean, rewriter.emit(Binary{"mul"}, {node.inputs[3], scale}));
  DGN_LET(ValueId shift, rewriter.emit(Binary{"sub"}, {node.inputs[2], scaled_mean}));
  const Reshape per_channel{Shape{type.shape[1]} + Dims::filled(type.rank() - 2, 1)};
  DGN_LET(scale, rewriter.emit(per_channel, {scale}));
  DGN_LET(shift, rewriter.emit(per_channel, {shift}));
  DGN_LET(const ValueId scaled, rewriter.emit(Binary{"mul"}, {node.inputs[0], scale}));
  return rewriter.replace(Binary{"add"}, {scaled, shift});
}

Status fold_norm(Rewriter& rewriter, const Node& node, const BatchNorm& norm) {
  const Graph& graph = rewriter.graph();
  std::vector<TensorView> parameters;
  for (const ValueId id : std::span(node.inputs).subspan(1)) {
    if (graph.is_constant(id)) parameters.push_back(graph.constant(id).view());
  }
  const Node* layer = foldable_layer(rewriter, node.inputs[0], 1);
  if (layer == nullptr || parameters.size() < 4) return decompose(rewriter, node, norm);
  Affines affines;
  for (int64_t c = 0; c < parameters[0].type.elements(); ++c) affines.push_back(norm.affine(parameters, c));
  return fold_into(rewriter, *layer, affines);
}

// Folds layer + constant or layer * constant, with one number per channel: a bias, a frozen BatchNorm or a layer scale.
Status fold_arithmetic(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const bool constant_first = graph.is_constant(node.inputs[0]);
  const ValueId value = node.inputs[constant_first ? 1 : 0];
  const ValueId operand = node.inputs[constant_first ? 0 : 1];
  const TensorType type = graph.type(value);
  if (!graph.is_constant(operand) || type != graph.type(node.outputs[0])) return {};
  const Shape shape = graph.type(operand).shape.with_rank(type.rank());
  const auto axis = std::ranges::find_if(shape, [](int64_t size) { return size != 1; }) - shape.begin();
  if (axis == shape.size() || shape[axis] != shape.product()) return {};
  const Node* source = rewriter.sole_producer(value);
  const auto* transpose = source != nullptr ? source->op.as<Transpose>() : nullptr;
  const Node* layer = transpose != nullptr
                          ? foldable_layer(rewriter, source->inputs[0], transpose->order[static_cast<int>(axis)])
                          : foldable_layer(rewriter, value, axis);
  if (layer == nullptr) return {};
  Affines affines;
  for (int64_t c = 0; c < shape[axis]; ++c) {
    const double number = graph.constant(operand).view().get(c);
    if (!std::isfinite(number)) return {};
    affines.push_back(node.op.name() == "mul" ? BatchNorm::Affine{number, 0} : BatchNorm::Affine{1, number});
  }
  return fold_into(rewriter, *layer, affines, transpose != nullptr ? source : nullptr);
}

Status fold(Rewriter& rewriter, const Node& node) {
  if (const auto* norm = node.op.as<BatchNorm>()) return fold_norm(rewriter, node, *norm);
  const bool affine = (node.op.name() == "add" || node.op.name() == "mul") && node.op.as<Binary>()->activation.empty();
  return affine ? fold_arithmetic(rewriter, node) : Status();
}

}  // namespace

Status fold_batch_norm(Graph& graph) { return Rewriter::run(graph, "fold BatchNorm", fold); }

}  // namespace dragonet::passes
