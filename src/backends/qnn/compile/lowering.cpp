#include "backends/qnn/compile/lowering.h"

#include "backends/qnn/run/narrowing.h"
#include "compiler/layout.h"
#include "ops/dynamic.h"

namespace dragonet::qnn {
namespace {

Lowered lower_node(Writer& w, const NodeToLower& node) {
  for (const auto family :
       {lower_elementwise, lower_movement, lower_indexing, lower_reduction, lower_matmul, lower_conv, lower_image}) {
    if (Lowered results = family(w, node); !results.empty()) return results;
  }
  return {w.refuse(cat("the NPU has no ", ops::display_name(node.op)))};
}

std::vector<bool> find_conv_inputs(const Graph& graph) {
  std::vector<bool> feeds(graph.values.size());
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    const std::string_view name = node.op.name();
    if (name.starts_with("conv") || (name == "slice" && feeds[node.outputs[0]])) feeds[node.inputs[0]] = true;
  }
  return feeds;
}

}  // namespace

Result<GraphSpec> lower(const Graph& partition, ConstantPool& pool) {
  DGN_LET(const Graph graph, to_channels_last(partition));
  const std::vector<bool> feeds_conv = find_conv_inputs(graph);
  Writer w(pool);
  std::vector<Ref> values(graph.values.size());
  const auto value = [&](ValueId id) { return graph.is_constant(id) ? w.constant(graph.constant(id)) : values[id]; };
  for (const ValueId id : graph.inputs) values[id] = w.input(graph.type(id));
  for (const Node& node : graph.nodes) {
    NodeToLower lowered{node.op, {}, graph.types(node.outputs), feeds_conv[node.outputs[0]]};
    for (const ValueId id : node.inputs) lowered.inputs.push_back(value(id));
    for (const ValueIds* ids : {&node.inputs, &node.outputs}) {
      for (const TensorType& type : graph.types(*ids)) {
        if (type.elements() == 0) w.refuse("the NPU takes no empty tensors");
      }
    }
    if (w.failed()) break;
    w.set_origin(describe(node));
    const Lowered results = lower_node(w, lowered);
    if (w.failed()) break;
    for (size_t i = 0; i < results.size(); ++i) {
      const TensorType& type = lowered.outputs[i];
      values[node.outputs[i]] = cast(w, results[i].as(type.shape), element_for(type.dtype));
    }
  }
  for (const ValueId id : graph.outputs) w.output(value(id));
  return w.finish();
}

}  // namespace dragonet::qnn
