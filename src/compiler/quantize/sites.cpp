#include "compiler/quantize/sites.h"

#include <map>
#include <span>
#include <string>

#include "compiler/quantize/flow.h"

namespace dragonet::quantize {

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
