#include "compiler/graph/rewriter.h"
#include "compiler/passes/passes.h"
#include "ops/movement.h"

namespace dragonet::passes {
namespace {

// A result larger than both this and its inputs is cheaper to compute than to store.
constexpr int64_t kMostGrowthBytes = int64_t{16} << 20;
// The reference kernels do about 1e8 multiply-adds a second.
constexpr double kMostWork = 2e9;

int64_t total_bytes(const Graph& graph, const ValueIds& ids) {
  int64_t bytes = 0;
  for (const ValueId id : ids) bytes += graph.type(id).bytes();
  return bytes;
}

Status fold_node(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (node.op.effect() == Effect::kOpaque ||
      !std::ranges::all_of(node.inputs, [&](ValueId id) { return graph.is_constant(id); }))
    return {};
  if (node.op.as<ops::Reshape>() != nullptr) {
    return rewriter.replace({rewriter.constant({graph.type(node.outputs[0]), graph.constant(node.inputs[0]).bytes})});
  }
  // The result may be twice the size of the inputs, so that widening 16-bit weights still folds.
  const int64_t most_bytes = std::max(kMostGrowthBytes, 2 * total_bytes(graph, node.inputs));
  if (total_bytes(graph, node.outputs) > most_bytes || graph.work(node) > kMostWork) return {};
  std::vector<Tensor> inputs;
  for (const ValueId id : node.inputs) inputs.push_back(graph.constant(id));
  DGN_LET(const auto outputs, evaluate(node.op, inputs));
  ValueIds constants;
  for (const Tensor& output : outputs) constants.push_back(rewriter.constant(output));
  return rewriter.replace(constants);
}

}  // namespace

Status fold_constants(Graph& graph) { return Rewriter::run(graph, "fold constants", fold_node); }

}  // namespace dragonet::passes
