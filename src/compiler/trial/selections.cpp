#include "compiler/trial/selections.h"

#include <ranges>

#include "ops/dynamic.h"

namespace dragonet {
namespace {

// A Sized node has the traits of the operator inside it.
ops::Traits inner_traits(const Node& node) {
  const auto* sized = node.op.as<ops::Sized>();
  if (sized == nullptr) return node.op.traits();
  const Result<Op> inner = sized->resolve({});
  return inner.ok() ? inner->traits() : ops::Traits();
}

std::span<const ValueId> size_operands(const Node& node) {
  const auto* sized = node.op.as<ops::Sized>();
  return std::span(node.inputs).last(sized != nullptr ? sized->bindings.size() : 0);
}

ops::Decision decision_on_floats(const Graph& graph, const Node& node) {
  const bool reads_floats = !node.inputs.empty() && is_float(graph.type(node.inputs[0]).dtype);
  return reads_floats ? inner_traits(node).decision : ops::Decision::kNone;
}

// Returns, for each value, whether it reaches a matmul through static shapes alone, as a residual stream does.
std::vector<bool> feeding_layers(const Graph& graph) {
  std::vector<bool> feeds(graph.values.size());
  for (const Node& node : graph.nodes | std::views::reverse) {
    if (graph.is_dynamic(node) || !(node.op.traits().is_matmul || feeds[node.outputs[0]])) continue;
    for (const ValueId id : node.inputs) feeds[id] = is_float(graph.type(id).dtype);
  }
  return feeds;
}

// Returns, for each node, whether a path without layers leads from it to a size or to one of `ends`.
std::vector<bool> leading_to_sizes(const Graph& graph, const std::vector<bool>& feeds_layer, std::vector<bool> ends) {
  std::vector<bool> is_needed(graph.values.size());
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    for (const ValueId id : size_operands(node)) is_needed[id] = true;
    const ValueId result = node.outputs[0];
    if (is_needed[result] && !feeds_layer[result] && !is_control(node) && !inner_traits(node).is_matmul)
      ends[index] = true;
    if (!ends[index] || node.op.as<ops::Size>() != nullptr) continue;
    for (const ValueId id : node.inputs) is_needed[id] = true;
  }
  return ends;
}

}  // namespace

Selections::Selections(const Graph& graph) : is_selection_(graph.nodes.size()), is_postprocessing_(graph.nodes.size()) {
  if (!graph.is_dynamic()) return;
  const std::vector<bool> feeds_layer = feeding_layers(graph);
  find_selections(graph, feeds_layer);
  if (empty()) return;
  find_postprocessing(graph, feeds_layer);
  find_sources(graph);
}

// A node that ranks or rounds the selected rows counts too, since its ties move a whole keypoint or a mask's edge.
void Selections::find_selections(const Graph& graph, const std::vector<bool>& feeds_layer) {
  const std::vector<bool> leads = leading_to_sizes(graph, feeds_layer, is_selection_);
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const ops::Decision decision = decision_on_floats(graph, node);
    const bool follows = !empty() && graph.is_dynamic(node) && decision != ops::Decision::kCompares;
    if (decision == ops::Decision::kNone || !(leads[index] || follows)) continue;
    is_selection_[index] = true;
    results_.push_back(node.outputs[0]);
  }
}

// A reshape or transpose of a layer's result stays with the layer, since the backend knows the result's layout there.
// Assertions on counts belong to the postprocessing that computes the counts.
void Selections::find_postprocessing(const Graph& graph, const std::vector<bool>& feeds_layer) {
  is_postprocessing_ = leading_to_sizes(graph, feeds_layer, is_selection_);
  std::vector<bool> is_from_layers(graph.values.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    const ops::Traits traits = node.op.traits();
    if (node.inputs.size() == 1 && is_from_layers[node.inputs[0]] && traits.moved.has(0) &&
        traits.spreads_infinity.has(0))
      is_postprocessing_[index] = false;
    const auto is_count = [&](ValueId id) { return graph.type(id).rank() == 0 && !is_float(graph.type(id).dtype); };
    if (is_count(node.outputs[0]) && std::ranges::all_of(node.inputs, is_count) && !is_control(node))
      is_postprocessing_[index] = true;
    is_from_layers[node.outputs[0]] = !is_postprocessing_[index] && !graph.is_dynamic(node);
  }
}

void Selections::find_sources(const Graph& graph) {
  std::vector<bool> is_candidate(graph.values.size());
  for (size_t index = 0; index < graph.nodes.size(); ++index) {
    const Node& node = graph.nodes[index];
    if (!is_postprocessing_[index]) {
      for (const ValueId id : node.outputs) is_candidate[id] = is_float(graph.type(id).dtype);
      continue;
    }
    if (node.op.as<ops::Size>() != nullptr) continue;
    for (const ValueId id : node.inputs) {
      if (is_candidate[id]) sources_.push_back(id);
      is_candidate[id] = false;
    }
  }
}

void note_pytorchs_decision(Graph& graph, ValueId id, PyTorchDecision decision) {
  for (Node& node : graph.nodes | std::views::reverse) {
    if (node.outputs[0] != id) continue;
    if (decision_on_floats(graph, node) != ops::Decision::kNone) {
      node.origin.decision = std::make_shared<const PyTorchDecision>(std::move(decision));
      return;
    }
    if (!inner_traits(node).moved.has(0)) return;
    id = node.inputs[0];
  }
}

}  // namespace dragonet
