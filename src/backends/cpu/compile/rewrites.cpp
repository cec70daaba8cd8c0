#include "backends/cpu/compile/rewrites.h"

#include "compiler/passes/layers.h"
#include "compiler/rewriter.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/resize.h"

namespace dragonet::cpu {
namespace {

using namespace ops;

bool is_narrow(DType dtype) { return dtype == DType::kFloat16 || dtype == DType::kBFloat16; }

// For the other operators, the reference kernel costs no more than the conversions would.
bool is_worth_widening(const Op& op) {
  return passes::is_layer(op) || op.as<MatMul>() != nullptr || op.as<Attention>() != nullptr ||
         op.as<Softmax>() != nullptr || op.as<LayerNorm>() != nullptr || op.as<Pool>() != nullptr ||
         op.as<Resize>() != nullptr;
}

Status widen(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (!is_worth_widening(node.op) || !is_narrow(graph.type(node.outputs[0]).dtype)) return {};
  const Cast wider{DType::kFloat32};
  ValueIds inputs;
  for (const ValueId id : node.inputs) {
    if (graph.is_constant(id)) {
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
    if (layer == nullptr || !passes::is_bare_layer(layer->op, layer->inputs.size())) continue;
    if (layer->quantization && layer->quantization->output) continue;
    ValueIds inputs = layer->inputs;
    inputs.push_back(node.inputs[1 - side]);
    return rewriter.replace(passes::with_activation(layer->op, node.op.as<Binary>()->activation).value_or(layer->op),
                            inputs, layer);
  }
  return {};
}

}  // namespace

Status widen_to_fp32(Graph& graph) { return Rewriter::run(graph, "widen to fp32", widen); }
Status fuse_residuals(Graph& graph) { return Rewriter::run(graph, "fuse residuals", fuse_residual); }

}  // namespace dragonet::cpu
