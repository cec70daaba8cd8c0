#include "backends/qnn/compile/rewrites.h"

#include "backends/qnn/compile/paged_attention.h"
#include "backends/qnn/compile/workarounds.h"
#include "compiler/graph/rewriter.h"
#include "compiler/passes/layout.h"
#include "compiler/passes/passes.h"
#include "ops/binary.h"
#include "ops/movement.h"

namespace dragonet::qnn {
namespace {

// A node that only rearranges passes its input's codes on anyway, and other rewrites may then move it.
void drop_repeated_roundings(Graph& graph) {
  std::vector<Encoding> held(graph.values.size());
  for (Node& node : graph.nodes) {
    if (!node.quantization) continue;
    const Encoding result = held[node.outputs[0]] = node.quantization->output;
    if (only_rearranges(node) && result && held[node.inputs[0]] == result && node.quantization->input(0) == result)
      node.quantization = nullptr;
  }
}

// A clamp is a change of steps where its result's range lies inside its bounds. An average before it can make that one.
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

// An integer linear can give its result times a positive number, such as attention's scale, by changing its steps.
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

// A stem's image needs even sides. The zeros are cheapest before the channels move last, and in 8 bits even there cost
// more than folding saves.
Status even_out_stem(Rewriter& rewriter, const Node& node) {
  const auto* conv = node.op.as<ops::Conv>();
  if (conv == nullptr || !node.quantization) return {};
  const Shape image = rewriter.graph().type(node.inputs[0]).shape;
  const int64_t bits = node.quantization->input(0).bits;
  if (bits == 8 || !is_stem(*conv, image[1], bits)) return {};
  ops::Conv padded = *conv;
  const ops::Pad pad{{0, 0, 0, 0}, {0, 0, image[2] % 2, image[3] % 2}};
  if (pad.after.all_are(0)) return {};
  for (int axis = 0; axis < 2; ++axis)
    padded.window.pad_after[axis] = std::max<int64_t>(conv->window.pad_after[axis] - pad.after[axis + 2], 0);
  Types operands = rewriter.graph().types(node.inputs);
  operands[0].shape = {image[0], image[1], round_up(image[2], 2), round_up(image[3], 2)};
  // One more window may fit.
  DGN_LET(const Types results, padded.infer(operands));
  if (results != rewriter.graph().types(node.outputs)) return {};
  ValueIds inputs = node.inputs;
  DGN_LET(inputs[0], rewriter.emit(pad, {inputs[0]}));
  return rewriter.replace(padded, inputs, &node);
}

// In 16 bits, x * sigmoid(x) may be fused only in bands of few rows. The graph has its channels last.
Status band_gate(Rewriter& rewriter, const Node& node) {
  if (node.op.name() != "mul" || !node.quantization || node.quantization->output.bits != 16) return {};
  const Shape shape = rewriter.graph().type(node.outputs[0]).shape;
  for (const int side : {0, 1}) {
    const ValueId x = node.inputs[side];
    const Node* gate = rewriter.sole_producer(node.inputs[1 - side]);
    if (gate == nullptr || gate->op.name() != "sigmoid" || gate->inputs[0] != x || !gate->quantization ||
        shape.size() != 4 || shape[1] <= kMostGatedRows || !works_around("tall_silu"))
      continue;
    ValueIds bands;
    for (int64_t row = 0; row < shape[1]; row += kMostGatedRows) {
      ValueIds factors(2);
      DGN_LET(factors[side], rewriter.emit(ops::Slice{1, row, std::min(kMostGatedRows, shape[1] - row)}, {x}));
      DGN_LET(factors[1 - side], rewriter.emit(gate->op, {factors[side]}, gate));
      DGN_LET(bands.emplace_back(), rewriter.emit(node.op, factors, &node));
    }
    return rewriter.replace(ops::Concat{1}, bands);
  }
  return {};
}

}  // namespace

bool only_rearranges(const Node& node) {
  return node.op.as<ops::Reshape>() != nullptr || node.op.as<ops::Transpose>() != nullptr ||
         node.op.as<ops::Slice>() != nullptr;
}

bool is_stem(const ops::Conv& op, int64_t channels, int64_t bits) {
  const Dims& stride = op.window.stride;
  // In 8 bits the NPU has a quick way of its own for one channel, and a slow one for a stride of 4.
  return stride.size() == 2 && op.groups == 1 && op.window.dilation.all_are(1) && channels <= 4 &&
         (bits == 8 ? channels > 1 && (stride.all_are(2) || stride.all_are(4)) : stride.all_are(2));
}

Result<Graph> rewrite_for_lowering(Graph graph, const Tactics& tactics, std::vector<Watch>& watches) {
  // It takes its steps from the roundings that are dropped next.
  if (tactics.shuffle_by_convs) DGN_TRY(shuffle_by_convs(graph));
  drop_repeated_roundings(graph);
  widen_softmaxes(graph, tactics);
  clamp_in_averages(graph);
  DGN_TRY(Rewriter::run(graph, "fold scales", fold_scale));
  DGN_TRY(passes::slice_early(graph));
  if (tactics.resize_by_products) DGN_TRY(resize_outputs_by_products(graph));
  if (tactics.regroup_convs) DGN_TRY(regroup_convs(graph));
  if (tactics.fold_stems && tactics.halve_stems) DGN_TRY(halve_stems(graph));
  if (tactics.fold_stems) DGN_TRY(Rewriter::run(graph, "even out stems", even_out_stem));
  DGN_TRY(split_heads(graph, tactics));
  DGN_TRY(split_paged_attention(graph));
  // The rows that padding adds have no meaning, and must not be watched.
  DGN_LET(watches, add_watch_outputs(graph));
  if (tactics.pad_rows) DGN_TRY(pad_rows(graph));
  DGN_LET(graph, to_channels_last(graph));
  if (tactics.band_gates) DGN_TRY(Rewriter::run(graph, "band gates", band_gate));
  return graph;
}

}  // namespace dragonet::qnn
