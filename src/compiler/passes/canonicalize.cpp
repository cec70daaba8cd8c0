#include <limits>

#include "compiler/graph/rewriter.h"
#include "compiler/passes/passes.h"
#include "ops/binary.h"
#include "ops/conv.h"
#include "ops/movement.h"
#include "ops/pool.h"

namespace dragonet::passes {
namespace {

using namespace ops;

template <class T>
const T* op_of(const Node* node) {
  return node != nullptr ? node->op.as<T>() : nullptr;
}

bool is_filled_with(const Graph& graph, ValueId id, double value) {
  if (!graph.is_constant(id)) return false;
  const Tensor tensor = graph.constant(id);
  const TensorView view = tensor.view();
  for (int64_t i = 0, count = view.type.elements(); i < count; ++i) {
    if (view.get(i) != value) return false;
  }
  return true;
}

bool does_nothing(const Graph& graph, const Node& node) {
  const Op& op = node.op;
  if (node.inputs.empty() || graph.type(node.inputs[0]) != graph.type(node.outputs[0])) return false;
  if (const auto* transpose = op.as<Transpose>()) return transpose->order == Dims::iota(transpose->order.size());
  if (graph.is_dynamic(node)) return op.as<Cast>() != nullptr;
  if (const auto* slice = op.as<Slice>()) return slice->step > 0;
  if (const auto* binary = op.as<Binary>(); binary != nullptr && binary->activation.empty()) {
    return (op.name() == "mul" || op.name() == "div") && is_filled_with(graph, node.inputs[1], 1);
  }
  return op.as<Reshape>() != nullptr || op.as<Expand>() != nullptr || op.as<Pad>() != nullptr ||
         op.as<Cast>() != nullptr || op.as<Concat>() != nullptr;
}

// Merges a pad of the spatial axes into the window's own padding, if the pad adds the value that the window ignores.
template <class Windowed>
Status absorb_padding(Rewriter& rewriter, const Node& node, Windowed op, double ignored) {
  const Node* source = rewriter.producer(node.inputs[0]);
  const auto* pad = op_of<Pad>(source);
  if (pad == nullptr || pad->mode != PadMode::kConstant || pad->value != ignored) return {};
  if (!pad->before.slice(0, 2).all_are(0) || !pad->after.slice(0, 2).all_are(0)) return {};
  for (int axis = 0; axis < op.window.stride.size(); ++axis) {
    op.window.pad_before[axis] += pad->before[axis + 2];
    op.window.pad_after[axis] += pad->after[axis + 2];
  }
  ValueIds inputs = node.inputs;
  inputs[0] = source->inputs[0];
  return rewriter.replace(op, inputs);
}

// A matmul with a constant matrix becomes a linear layer, whose weights the backends pack ahead of time.
Status matmul_to_linear(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const TensorType matrix = graph.type(node.inputs[1]);
  if (!graph.is_constant(node.inputs[1]) || matrix.rank() != 2 || !is_float(matrix.dtype)) return {};
  DGN_LET(const Tensor weight, transformed(graph.constant(node.inputs[1]), Transpose{{1, 0}}));
  DGN_LET(const Tensor bias, Tensor::allocate({matrix.dtype, {matrix.shape[1]}}));
  return rewriter.replace(Linear{}, {node.inputs[0], rewriter.constant(weight), rewriter.constant(bias)});
}

// In exp(where(mask, x, -inf)), the fill only has to give 0. So it becomes -1000, which fp16 can hold.
Status soften_fill(Rewriter& rewriter, const Node& node, const Node& choice) {
  constexpr double kFill = -1000;
  const Graph& graph = rewriter.graph();
  ValueIds inputs = choice.inputs;
  for (ValueId& id : std::span(inputs).subspan(1)) {
    const TensorType type = graph.type(id);
    if (!graph.is_constant(id) || type.elements() != 1 || !(graph.constant(id).view().get(0) < kFill)) continue;
    DGN_LET(id, rewriter.filled(type, kFill));
  }
  if (inputs == choice.inputs) return {};
  DGN_LET(const ValueId chosen, rewriter.emit(choice.op, inputs, &choice));
  return rewriter.replace(node.op, {chosen}, &node);
}

Status canonicalize_node(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (does_nothing(graph, node)) return rewriter.replace({node.inputs[0]});
  const Node* source = node.inputs.empty() ? nullptr : rewriter.producer(node.inputs[0]);
  if (node.op.as<Reshape>() != nullptr && op_of<Reshape>(source) != nullptr && !graph.is_dynamic(*source)) {
    const ValueId start = source->inputs[0];
    return graph.type(start) == graph.type(node.outputs[0]) ? rewriter.replace({start})
                                                            : rewriter.replace(node.op, {start});
  }
  if (const auto *second = node.op.as<Transpose>(), *first = op_of<Transpose>(source);
      second != nullptr && first != nullptr) {
    const Dims order = first->order.permuted(second->order);
    return order == Dims::iota(order.size()) ? rewriter.replace({source->inputs[0]})
                                             : rewriter.replace(Transpose{order}, source->inputs);
  }
  if (const auto* conv = node.op.as<Conv>()) return absorb_padding(rewriter, node, *conv, 0);
  if (const auto* pool = node.op.as<Pool>(); pool != nullptr && pool->pooling == Pooling::kMax && !pool->ceil_mode) {
    return absorb_padding(rewriter, node, *pool, -std::numeric_limits<double>::infinity());
  }
  if (node.op.name() == "exp" && source != nullptr && source->op.name() == "where" && !graph.is_dynamic(*source))
    return soften_fill(rewriter, node, *source);
  if (node.op.as<MatMul>() != nullptr) return matmul_to_linear(rewriter, node);
  return {};
}

}  // namespace

Status canonicalize(Graph& graph) { return Rewriter::run(graph, "canonicalize", canonicalize_node); }

}  // namespace dragonet::passes
