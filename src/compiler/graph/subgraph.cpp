#include "compiler/graph/subgraph.h"

#include <unordered_map>

#include "format/tree_codec.h"

namespace dragonet {

Subgraph extract(const Graph& parent, std::span<const int> nodes, std::span<const int> uses) {
  Subgraph part;
  std::unordered_map<ValueId, ValueId> local;
  std::unordered_map<ValueId, int> uses_inside;
  for (const int index : nodes) {
    Node node = parent.nodes[index];
    for (ValueId& id : node.inputs) {
      ++uses_inside[id];
      if (!local.contains(id)) {
        local[id] = parent.is_constant(id) ? part.graph.add_value(parent.values[id])
                                           : part.graph.add_input(parent.type(id), parent.is_dynamic(id));
        part.graph.values[local[id]].is_mask = parent.values[id].is_mask;
        part.graph.values[local[id]].holds_fills = parent.values[id].holds_fills;
        if (!parent.is_constant(id)) part.inputs.push_back(id);
      }
      id = local[id];
    }
    for (ValueId& id : node.outputs) {
      const ValueId own = part.graph.add_value(parent.values[id]);
      local[id] = own;
      id = own;
    }
    part.graph.nodes.push_back(std::move(node));
  }
  for (const int index : nodes) {
    for (const ValueId id : parent.nodes[index].outputs) {
      if (uses[id] == uses_inside[id]) continue;
      part.outputs.push_back(id);
      part.graph.outputs.push_back(local[id]);
    }
  }
  return part;
}

std::string signature(const Graph& graph, const Node& node) {
  const auto operand = [&](ValueId id) { return cat(graph.is_constant(id) ? "constant " : "", graph.type(id)); };
  return cat(node.op.name(), "(", join(node.inputs, ", ", operand), ")", encode(node.op.attributes()),
             node.quantization ? node.quantization->name() : "");
}

}  // namespace dragonet
