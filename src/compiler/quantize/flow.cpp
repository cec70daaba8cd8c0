#include "compiler/quantize/flow.h"

#include <numeric>

#include "compiler/graph/state_flow.h"

namespace dragonet::quantize {

Flow::Flow(const Graph& graph)
    : root(graph.values.size()),
      producer(graph.values.size(), -1),
      readers(graph.values.size()),
      is_output(graph.values.size()) {
  std::iota(root.begin(), root.end(), 0);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    follows.push_back(node.op.traits().selects && !graph.is_constant(node.inputs[0]) &&
                      is_float(graph.type(node.outputs[0]).dtype));
    if (follows.back()) {
      root[node.outputs[0]] = root[node.inputs[0]];
      continue;
    }
    for (size_t i = 0; i < node.inputs.size(); ++i) readers[root[node.inputs[i]]].push_back({index, i});
    for (const ValueId id : node.outputs) producer[id] = index;
  }
  for (const ValueId id : graph.outputs) is_output[root[id]] = true;
}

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

Sites::Sites(const Model& model) {
  std::map<std::pair<std::string, int>, int> numbers;  // By place, and how often the graph has come to it before.
  for (const Method& method : model.methods) {
    std::vector<int>& own = by_value_.emplace_back(method.graph.values.size(), -1);
    std::map<std::string, int> visits;
    const auto number = [&](const ValueIds& ids, const std::string& place) {
      for (const ValueId id : ids)
        own[id] = numbers.try_emplace({place, visits[place]++}, numbers.size()).first->second;
    };
    number(method.graph.inputs, cat(method.signature));
    const int32_t scope = model.is_language_model() ? 0 : method.signature;
    for (const Node& node : method.graph.nodes) number(node.outputs, cat(scope, " ", describe(node)));
  }
  count_ = numbers.size();
}

}  // namespace dragonet::quantize
