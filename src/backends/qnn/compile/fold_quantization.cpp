// Rewrites that remove work by changing quantization annotations.
#include "backends/qnn/compile/rewrites.h"
#include "compiler/graph/rewriter.h"
#include "ops/binary.h"
#include "ops/matmul.h"

namespace dragonet::qnn {
namespace {

Status fold_scale(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (node.op.name() != "mul" || !node.quantization || !graph.is_constant(node.inputs[1]) ||
      graph.type(node.inputs[1]).elements() != 1 || graph.type(node.inputs[0]) != graph.type(node.outputs[0]))
    return {};
  const double factor = graph.constant(node.inputs[1]).view().get(0);
  std::vector<Op> between;
  const Node* source = rewriter.sole_producer(node.inputs[0]);
  for (; source != nullptr && only_rearranges(*source) && !source->quantization;
       source = rewriter.sole_producer(source->inputs[0]))
    between.insert(between.begin(), source->op);
  const auto* linear = source != nullptr ? source->op.as<ops::Linear>() : nullptr;
  if (linear == nullptr || !linear->activation.empty() || !source->quantization || !source->quantization->weight ||
      source->quantization->output.bits != node.quantization->output.bits || !(factor > 0 && factor <= 1))
    return {};

  QuantizedWeight weight = *source->quantization->weight;
  for (auto* numbers : {&weight.scales, &weight.bias_shifts}) {
    for (float& number : *numbers) number *= static_cast<float>(factor);
  }
  Node scaled = *source;
  scaled.quantization = std::make_shared<Quantization>(Quantization{
      source->quantization->inputs, node.quantization->output, std::make_shared<QuantizedWeight>(std::move(weight))});
  DGN_LET(const auto bias, evaluate(ops::Binary{"mul"},
                                    std::array{graph.constant(source->inputs[ops::kBias]),
                                               Tensor{{DType::kFloat32, {}}, graph.constant(node.inputs[1]).bytes}}));
  scaled.inputs[ops::kBias] = rewriter.constant(bias[0]);
  DGN_LET(ValueId result, rewriter.emit(scaled.op, scaled.inputs, &scaled));
  for (const Op& op : between) {
    DGN_LET(result, rewriter.emit(op, {result}));
  }
  return rewriter.replace({result});
}

}  // namespace

void drop_repeated_annotations(Graph& graph) {
  std::vector<Encoding> held(graph.values.size());
  for (Node& node : graph.nodes) {
    if (!node.quantization) continue;
    const Encoding result = held[node.outputs[0]] = node.quantization->output;
    if (only_rearranges(node) && result && held[node.inputs[0]] == result && node.quantization->input(0) == result)
      node.quantization = nullptr;
  }
}

void clamp_in_averages(Graph& graph) {
  const std::vector<int> uses = graph.use_counts();
  const std::vector<const Node*> producers = producers_of(graph);
  for (Node& node : graph.nodes) {
    const auto* unary = node.op.as<ops::Unary>();
    if (unary == nullptr || !node.quantization || uses[node.inputs[0]] != 1) continue;
    const std::optional<ops::Interval> bounds = unary->clamp();
    const Node* source = producers[node.inputs[0]];
    const Encoding result = node.quantization->output;
    if (!bounds || !bounds->contains(ops::Interval{result.low(), result.high()}) || source == nullptr ||
        source->op.name() != "avg_pool" || !source->quantization || source->quantization->output.bits != result.bits)
      continue;
    graph.nodes[source - graph.nodes.data()].quantization =
        std::make_shared<Quantization>(Quantization{source->quantization->inputs, result});
    node.quantization = std::make_shared<Quantization>(Quantization{{result}, result});
  }
}

Status fold_scales(Graph& graph) { return Rewriter::run(graph, "fold scales", fold_scale); }

}  // namespace dragonet::qnn
