#include "compiler/graph/rewriter.h"
#include "compiler/passes/passes.h"
#include "ops/binary.h"
#include "ops/norm.h"
#include "ops/reduce.h"

namespace dragonet::passes {
namespace {

using namespace ops;

// The node that makes a value, if it is the named operator with nothing fused into it.
const Node* made_by(const Rewriter& rewriter, ValueId id, std::string_view name) {
  const Node* node = rewriter.producer(id);
  if (node == nullptr || node->op.name() != name) return nullptr;
  const auto* binary = node->op.as<Binary>();
  return binary == nullptr || binary->activation.empty() ? node : nullptr;
}

std::optional<double> scalar(const Graph& graph, ValueId id) {
  if (!graph.is_constant(id) || graph.type(id).elements() != 1) return std::nullopt;
  return graph.constant(id).view().get(0);
}

bool is_square_of(const Rewriter& rewriter, ValueId id, ValueId x) {
  if (const Node* product = made_by(rewriter, id, "mul")) return product->inputs == ValueIds{x, x};
  const Node* power = made_by(rewriter, id, "pow");
  return power != nullptr && power->inputs[0] == x && scalar(rewriter.graph(), power->inputs[1]) == 2.0;
}

// The epsilon, if a value is `root`(mean(x * x, last axis) + epsilon).
std::optional<double> epsilon_in(const Rewriter& rewriter, ValueId id, std::string_view root, ValueId x) {
  const Node* outer = made_by(rewriter, id, root);
  const Node* sum = outer != nullptr ? made_by(rewriter, outer->inputs[0], "add") : nullptr;
  for (int side = 0; side < 2 && sum != nullptr; ++side) {
    const Node* mean = made_by(rewriter, sum->inputs[side], "mean");
    if (mean != nullptr && mean->op.as<Reduce>()->axes == Dims{rewriter.graph().type(x).rank() - 1} &&
        is_square_of(rewriter, mean->inputs[0], x))
      return scalar(rewriter.graph(), sum->inputs[1 - side]);
  }
  return std::nullopt;
}

// A norm times a constant for each channel.
Status absorb_weight(Rewriter& rewriter, const Node& norm, ValueId factor) {
  ValueIds inputs = norm.inputs;
  for (ValueId& id : std::span(inputs).subspan(1)) {
    const Graph& graph = rewriter.graph();
    if (!graph.is_constant(id)) return {};
    const Tensor flat{graph.type(id), graph.constant(factor).bytes};
    DGN_LET(const auto product, evaluate(Binary{"mul"}, std::array{graph.constant(id), flat}));
    id = rewriter.constant(product[0]);
  }
  return rewriter.replace(norm.op, inputs);
}

Status fuse_norm(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const bool multiplies = node.op.name() == "mul";
  const TensorType type = graph.type(node.outputs[0]);
  if ((!multiplies && node.op.name() != "div") || type.dtype != DType::kFloat32 || type.rank() == 0 ||
      type.elements() == 0 || graph.is_dynamic(node))
    return {};
  for (int side = 0; side < (multiplies ? 2 : 1); ++side) {
    const ValueId x = node.inputs[side];
    const ValueId other = node.inputs[1 - side];
    if (graph.type(x) != type) continue;
    if (const auto epsilon = epsilon_in(rewriter, other, multiplies ? "rsqrt" : "sqrt", x); epsilon && *epsilon > 0) {
      DGN_LET(const ValueId ones, rewriter.filled({type.dtype, {type.shape.back()}}, 1));
      DGN_LET(const ValueId zeros, rewriter.filled({type.dtype, {type.shape.back()}}, 0));
      return rewriter.replace(LayerNorm{false, *epsilon}, {x, ones, zeros});
    }
    const Node* norm = rewriter.sole_producer(x);
    const Shape factor = graph.type(other).shape.with_rank(type.rank());
    if (multiplies && norm != nullptr && norm->op.name() == "rms_norm" && graph.is_constant(other) &&
        factor.back() == type.shape.back() && factor.product() == factor.back())
      return absorb_weight(rewriter, *norm, other);
  }
  return {};
}

}  // namespace

Status fuse_norms(Graph& graph) { return Rewriter::run(graph, "fuse norms", fuse_norm); }

}  // namespace dragonet::passes
