#include "compiler/quantize/flow.h"

#include <numeric>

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

}  // namespace dragonet::quantize
