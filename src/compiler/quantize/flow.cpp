#include "compiler/quantize/flow.h"

#include <cmath>
#include <numeric>
#include <set>

#include "compiler/graph/layers.h"
#include "compiler/graph/value_ranges.h"

namespace dragonet::quantize {
namespace {

// The values on the ways from old state to new that pass only through nodes that `carries`.
std::vector<bool> between_states(const Method& method, const std::function<bool(const Node&)>& carries) {
  const Graph& graph = method.graph;
  std::vector<bool> from_state(graph.values.size());
  std::vector<bool> both(graph.values.size());
  for (const ValueId id : std::span(graph.inputs).subspan(method.input_count())) from_state[id] = true;
  for (const Node& node : graph.nodes) {
    const bool reads_state = std::ranges::any_of(node.inputs, [&](ValueId id) { return from_state[id]; });
    for (const ValueId id : node.outputs) from_state[id] = reads_state && carries(node);
  }
  for (const ValueId id : std::span(graph.outputs).subspan(method.output_count())) both[id] = from_state[id];
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    for (const ValueId id : node.inputs) both[id] = both[id] || (both[node.outputs[0]] && from_state[id]);
  }
  return both;
}

}  // namespace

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
  return between_states(method, [](const Node& node) { return !is_product(node.op); });
}

std::vector<bool> readers_of_growing_values(const Method& method) {
  static const std::set<std::string_view> kBounded = {"sin",        "cos",      "tanh",      "sigmoid", "softmax",
                                                      "layer_norm", "rms_norm", "remainder", "fmod",    "hardsigmoid"};
  const Graph& graph = method.graph;
  const auto is_sum = [](const Node& node) { return node.op.name() == "add" || node.op.name() == "sub"; };
  const std::vector<bool> summed = between_states(
      method, [&](const Node& node) { return is_sum(node) || moves_elements_of(node, 0) || node.op.name() == "cast"; });
  std::vector<bool> grows(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!is_sum(node) || !summed[node.outputs[0]]) continue;
    for (const ValueId id : node.inputs) grows[id] = summed[id];
  }
  std::vector<bool> readers;
  for (const Node& node : graph.nodes) {
    // An index chooses among values, and does not make them larger.
    const bool indexes = node.op.is(Family::kGather) || moves_elements_of(node, 0);
    bool reads = false;
    for (size_t i = 0; i < node.inputs.size(); ++i)
      reads |= grows[node.inputs[i]] && (!indexes || moves_elements_of(node, i));
    readers.push_back(reads);
    const auto* unary = node.op.as<ops::Unary>();
    const auto bounds = (unary != nullptr ? *unary : activation_of(node.op)).clamp();
    const bool bounded = kBounded.contains(node.op.name()) || kBounded.contains(activation_of(node.op).function) ||
                         (bounds && std::isfinite(bounds->high - bounds->low));
    for (const ValueId id : node.outputs)
      grows[id] = grows[id] || (reads && !bounded && graph.type(id).dtype != DType::kBool);
  }
  return readers;
}

std::vector<bool> sources_of_whole_numbers(const Graph& graph) {
  std::vector<bool> is_cut(graph.values.size());
  std::vector<bool> sources(graph.nodes.size());
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    const std::string_view name = node.op.name();
    const DType result = graph.type(node.outputs[0]).dtype;
    const bool cuts = name == "floor" || name == "ceil" || name == "round" || name == "trunc" || name == "floor_div" ||
                      name == "trunc_div" || (name == "cast" && !is_float(result) && result != DType::kBool);
    sources[index] = is_cut[node.outputs[0]] && !is_product(node.op);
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
