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
  // The key is a place in the code, and how often the graph has reached that place before.
  std::map<std::pair<std::string, int>, int> numbers;
  for (const Method& method : model.methods) {
    std::vector<int>& own = by_value_.emplace_back(method.graph.values.size(), -1);
    std::map<std::string, int> visits;
    const auto number = [&](const ValueIds& ids, const std::string& place) {
      for (const ValueId id : ids)
        own[id] = numbers.try_emplace({place, visits[place]++}, numbers.size()).first->second;
    };
    number(method.graph.inputs, cat(method.signature));
    const int32_t scope = method.recipe.is_stage() ? method.recipe.stage_of : method.signature;
    for (const Node& node : method.graph.nodes) number(node.outputs, cat(scope, " ", describe(node)));
  }
  count_ = numbers.size();
  for (int whole = 0; whole < std::ssize(model.methods); ++whole) {
    if (model.methods[whole].audience == Audience::kCalibration) join_stage_inputs(model, whole);
  }
}

void Sites::join_stage_inputs(const Model& model, int whole) {
  const Graph& graph = model.methods[whole].graph;
  const Flow flow(graph);
  std::map<int, const Node*> by_site;
  for (const Node& node : graph.nodes) by_site[of(whole, node)] = &node;
  for (int stage = 0; stage < std::ssize(model.methods); ++stage) {
    const Method& method = model.methods[stage];
    if (method.recipe.stage_of != model.methods[whole].signature || method.signature == method.recipe.stage_of)
      continue;
    const Flow own(method.graph);
    for (const ValueId id : std::span(method.graph.inputs).first(method.input_count())) {
      for (const Flow::Read& read : own.readers[id]) {
        const auto same = by_site.find(of(stage, method.graph.nodes[read.node]));
        if (same != by_site.end()) by_value_[stage][id] = of(whole, flow.root[same->second->inputs[read.operand]]);
      }
    }
  }
}

}  // namespace dragonet::quantize
