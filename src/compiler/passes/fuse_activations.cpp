#include "compiler/graph/layers.h"
#include "compiler/graph/rewriter.h"
#include "compiler/passes/passes.h"

namespace dragonet::passes {
namespace {

// Every backend supports these activations. Fusing any other could move a whole layer off the accelerator.
constexpr std::array<std::string_view, 10> kActivations = {"relu",    "clamp", "leaky_relu", "hardswish", "hardsigmoid",
                                                           "sigmoid", "silu",  "tanh",       "gelu",      "gelu_tanh"};

Status fuse(Rewriter& rewriter, const Node& node) {
  const auto* unary = node.op.as<ops::Unary>();
  if (unary == nullptr || std::ranges::find(kActivations, unary->function) == kActivations.end()) return {};
  const Node* source = rewriter.sole_producer(node.inputs[0]);
  if (source == nullptr || !is_float(rewriter.graph().type(node.inputs[0]).dtype)) return {};
  const std::optional<Op> fused = with_activation(source->op, *unary);
  return fused ? rewriter.replace(*fused, source->inputs, source) : Status();
}

}  // namespace

Status fuse_activations(Graph& graph) { return Rewriter::run(graph, "fuse activations", fuse); }

}  // namespace dragonet::passes
