#include "backends/cpu/compile/concats.h"

#include "compiler/graph/rewriter.h"
#include "ops/movement.h"
#include "ops/quantized.h"
#include "ops/quantized_tensors.h"
#include "ops/resize.h"

namespace dragonet::cpu {
namespace {

using namespace ops;

bool joins_channels(const Graph& graph, const Node& node) {
  const auto* concat = node.op.as<Concat>();
  const auto is_empty = [&](ValueId id) { return graph.type(id).elements() == 0; };
  return concat != nullptr && concat->axis == 3 && graph.type(node.outputs[0]).rank() == 4 &&
         std::ranges::none_of(node.inputs, is_empty);
}

// Returns whether the node's kernel can write strided rows. Any other kernel would need a copy, which gains nothing.
bool writes_in_place(const Graph& graph, const Node* node) {
  if (node == nullptr || node->inputs.size() > kResidual || node->quantization) return false;
  const Op& op = node->op;
  if (as_integer_layer(op) != nullptr || op.as<QuantizedPool>() != nullptr || op.as<Requantize>() != nullptr ||
      op.as<ScaleChannels>() != nullptr || joins_channels(graph, *node))
    return true;
  const auto* conv = op.as<Conv>();
  return graph.type(node->outputs[0]).dtype == DType::kFloat32 &&
         (conv != nullptr ? conv->groups == 1 : op.as<Pool>() != nullptr || op.as<Resize>() != nullptr);
}

// Adds a copy for each part that cannot be written in place, if at least a third of the bytes can. The copy is a
// concatenation of one part.
Status copy_other_parts(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  if (!joins_channels(graph, node)) return {};
  int64_t bytes_in_place = 0;
  std::vector<size_t> others;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (writes_in_place(graph, rewriter.sole_producer(node.inputs[i]))) {
      bytes_in_place += graph.type(node.inputs[i]).bytes();
    } else {
      others.push_back(i);
    }
  }
  if (others.empty() || 3 * bytes_in_place < graph.type(node.outputs[0]).bytes()) return {};
  ValueIds parts = node.inputs;
  for (const size_t i : others) {
    DGN_LET(parts[i], rewriter.emit(node.op, {parts[i]}));
  }
  return rewriter.replace(node.op, parts);
}

}  // namespace

Result<std::vector<Place>> concatenate_in_place(Graph& graph) {
  if (graph.is_dynamic()) return std::vector<Place>(graph.nodes.size());
  DGN_TRY(Rewriter::run(graph, "copy parts", copy_other_parts));
  std::vector<Place> places(graph.nodes.size());
  const std::vector<int> uses = graph.use_counts();
  const std::vector<const Node*> producers = producers_of(graph);
  const auto is_placeable = [&](ValueId id) { return uses[id] == 1 && writes_in_place(graph, producers[id]); };
  // The loop goes backwards, so that a concatenation that is part of another already knows its place.
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    if (!joins_channels(graph, node) || !std::ranges::all_of(node.inputs, is_placeable)) continue;
    Place next = places[index].whole >= 0 ? places[index] : Place{node.outputs[0], 0};
    places[index].is_assembled = true;
    for (const ValueId id : node.inputs) {
      places[producers[id] - graph.nodes.data()] = next;
      next.first_column += graph.type(id).shape.back();
    }
  }
  return places;
}

}  // namespace dragonet::cpu
