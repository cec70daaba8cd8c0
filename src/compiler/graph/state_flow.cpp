#include "compiler/graph/state_flow.h"

#include "compiler/graph/value_ranges.h"
#include "ops/movement.h"

namespace dragonet {
namespace {

// Returns whether a node multiplies a state by a factor near 1. Such a state adds up the errors of dozens of calls.
bool decays_slowly(const Graph& graph, const Node& node, std::span<const double> peaks,
                   const std::vector<bool>& is_state) {
  constexpr double kLeastKept = 0.98;
  const auto keeps_much = [&](ValueId id) {
    if (graph.is_constant(id)) return bounds_of(graph.constant(id).view()).high >= kLeastKept;
    return !peaks.empty() && !is_state[id] && peaks[id] >= kLeastKept;
  };
  const ops::Traits traits = node.op.traits();
  return traits.scaling == ops::Scaling::kBilinear && !traits.is_matmul && std::ranges::any_of(node.inputs, keeps_much);
}

// Returns whether a node passes its operands on undiminished: it moves, adds, compares or converts their elements.
bool keeps_in_full(const Node& node) {
  const ops::Traits traits = node.op.traits();
  return traits.is_sum || !traits.moved.empty() ||
         (node.op.is(Family::kElementwise) && traits.scaling == ops::Scaling::kCommutes) ||
         node.op.as<ops::Cast>() != nullptr;
}

// Returns, for each value, whether a path of one or more links leads to it from `start`.
std::vector<bool> reachable(std::span<const ValueIds> links, ValueId start) {
  std::vector<bool> reached(links.size());
  for (ValueIds waiting = links[start]; !waiting.empty();) {
    const ValueId id = waiting.back();
    waiting.pop_back();
    if (!reached[id]) waiting.insert(waiting.end(), links[id].begin(), links[id].end());
    reached[id] = true;
  }
  return reached;
}

}  // namespace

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

std::vector<bool> running_sums(const Method& method, std::span<const double> peaks) {
  const Graph& graph = method.graph;
  const std::vector<bool> is_state = between_states(method, [](const Node& node) {
    return keeps_in_full(node) || (node.op.traits().scaling == ops::Scaling::kBilinear && !node.op.traits().is_matmul);
  });
  const auto decays = [&](const Node& node) { return decays_slowly(graph, node, peaks, is_state); };
  const std::vector<bool> carried =
      between_states(method, [&](const Node& node) { return keeps_in_full(node) || decays(node); });
  std::vector<bool> totals(graph.values.size());
  for (const Node& node : graph.nodes) {
    if (!carried[node.outputs[0]] || !(node.op.traits().is_sum || decays(node))) continue;
    for (const ValueId id : node.inputs) totals[id] = carried[id];
  }
  for (size_t index = graph.nodes.size(); index-- > 0;) {
    const Node& node = graph.nodes[index];
    for (const ValueId id : node.inputs) totals[id] = totals[id] || (totals[node.outputs[0]] && carried[id]);
  }
  return totals;
}

std::vector<std::vector<int>> state_loops(const Method& method) {
  const Graph& graph = method.graph;
  // These hold each value's successors and predecessors.
  std::vector<ValueIds> next(graph.values.size());
  std::vector<ValueIds> previous(graph.values.size());
  const auto link = [&](ValueId from, ValueId to) {
    next[from].push_back(to);
    previous[to].push_back(from);
  };
  for (const Node& node : graph.nodes) {
    for (const ValueId from : node.inputs) {
      for (const ValueId to : node.outputs) link(from, to);
    }
  }
  const auto new_values = std::span(graph.outputs).subspan(method.output_count());
  for (size_t i = 0; i < new_values.size(); ++i) {
    const auto read = std::ranges::find(method.states_read, method.states_written[i]) - method.states_read.begin();
    if (read < std::ssize(method.states_read)) link(new_values[i], graph.inputs[method.input_count() + read]);
  }
  std::vector<std::vector<int>> loops;
  for (const ValueId start : new_values) {
    const std::vector<bool> after = reachable(next, start);
    const std::vector<bool> before = reachable(previous, start);
    const auto is_in_loop = [&](ValueId id) { return after[id] && before[id]; };
    std::vector<int>& loop = loops.emplace_back();
    for (int index = 0; index < std::ssize(graph.nodes); ++index) {
      if (std::ranges::any_of(graph.nodes[index].outputs, is_in_loop)) loop.push_back(index);
    }
  }
  return loops;
}

Status copy_swapped_states(Method& method) {
  Graph& graph = method.graph;
  const auto states = std::span(graph.inputs).subspan(method.input_count());
  for (ValueId& id : std::span(graph.outputs).subspan(method.output_count())) {
    if (std::ranges::find(states, id) == states.end()) continue;
    DGN_LET(id, graph.add(ops::Reshape{graph.type(id).shape}, {id}));
  }
  return {};
}

bool stops_growth(const Graph& graph, const Node& node) {
  const ops::Traits traits = node.op.traits();
  return traits.is_periodic || traits.scaling == ops::Scaling::kInvariant || possible_results(graph, node).is_finite();
}

}  // namespace dragonet
