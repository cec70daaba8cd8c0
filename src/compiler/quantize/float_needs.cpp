#include "compiler/quantize/float_needs.h"

#include "compiler/graph/state_flow.h"

namespace dragonet::quantize {

std::vector<bool> accumulating_values(const Method& method) {
  return between_states(method, [](const Node& node) { return !node.op.traits().is_matmul; });
}

std::vector<bool> readers_of_growing_values(const Method& method) {
  const Graph& graph = method.graph;
  std::vector<bool> grows = running_sums(method);
  std::vector<bool> readers;
  for (const Node& node : graph.nodes) {
    // An index chooses among values, and does not make them larger.
    const ops::Operands moved = node.op.traits().moved;
    bool reads = false;
    for (size_t i = 0; i < node.inputs.size(); ++i) reads |= grows[node.inputs[i]] && (!moved.has(0) || moved.has(i));
    readers.push_back(reads);
    for (const ValueId id : node.outputs) grows[id] = grows[id] || (reads && !stops_growth(graph, node));
  }
  return readers;
}

std::vector<bool> sources_of_whole_numbers(const Graph& graph) {
  std::vector<bool> is_cut(graph.values.size());
  std::vector<bool> sources(graph.nodes.size());
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    const ops::Traits traits = node.op.traits();
    const bool cuts = traits.decision == ops::Decision::kRounds;
    sources[index] = is_cut[node.outputs[0]] && !traits.is_matmul;
    for (const ValueId id : node.inputs)
      is_cut[id] = is_cut[id] || ((cuts || sources[index]) && is_float(graph.type(id).dtype));
  }
  return sources;
}

}  // namespace dragonet::quantize
