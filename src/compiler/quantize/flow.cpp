#include "compiler/quantize/flow.h"

#include <numeric>

#include "compiler/passes/layers.h"
#include "compiler/value_ranges.h"

namespace dragonet::quantize {

Flow::Flow(const Graph& graph)
    : root(graph.values.size()),
      producer(graph.values.size(), -1),
      readers(graph.values.size()),
      is_output(graph.values.size()) {
  std::iota(root.begin(), root.end(), 0);
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    follows.push_back(passes_on_first_operand(node) && !graph.is_constant(node.inputs[0]) &&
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
  const Graph& graph = method.graph;
  std::vector<bool> from_state(graph.values.size());
  std::vector<bool> both(graph.values.size());
  for (const ValueId id : std::span(graph.inputs).subspan(method.input_count())) from_state[id] = true;
  for (const Node& node : graph.nodes) {
    const bool carries =
        !passes::is_product(node.op) && std::ranges::any_of(node.inputs, [&](ValueId id) { return from_state[id]; });
    for (const ValueId id : node.outputs) from_state[id] = carries;
  }
  for (const ValueId id : std::span(graph.outputs).subspan(method.output_count())) both[id] = from_state[id];
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (const ValueId id : node->inputs) both[id] = both[id] || (both[node->outputs[0]] && from_state[id]);
  }
  return both;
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
    for (const Node& node : method.graph.nodes) number(node.outputs, cat(method.signature, " ", describe(node)));
  }
  count_ = numbers.size();
}

}  // namespace dragonet::quantize
