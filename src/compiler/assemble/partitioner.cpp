#include "compiler/assemble/partitioner.h"

namespace dragonet {
namespace {

// The two backends take turns, and each node takes the earliest turn of its own backend that follows its inputs.
// No schedule that starts with the same backend ends sooner, and none of its partitions can form a cycle.
std::vector<Partition> take_turns(const Graph& graph, const Assignment& assignment, bool accelerator_first) {
  std::vector<size_t> ready_at(graph.values.size());
  std::vector<Partition> turns;
  const auto is_accelerator_turn = [&](size_t turn) { return (turn % 2 == 0) == accelerator_first; };
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    size_t turn = 0;
    for (const ValueId id : node.inputs) turn = std::max(turn, ready_at[id]);
    if (is_accelerator_turn(turn) != assignment.accelerated[index]) ++turn;
    for (const ValueId id : node.outputs) ready_at[id] = turn;
    while (turns.size() <= turn) turns.push_back({is_accelerator_turn(turns.size()), {}});
    turns[turn].nodes.push_back(index);
  }
  std::erase_if(turns, [](const Partition& turn) { return turn.nodes.empty(); });
  return turns;
}

}  // namespace

std::vector<Partition> partition(const Graph& graph, const Assignment& assignment) {
  const auto cost = [](const std::vector<Partition>& turns) {
    return std::pair(std::ranges::count(turns, true, &Partition::accelerated), turns.size());
  };
  const auto first = take_turns(graph, assignment, true);
  const auto second = take_turns(graph, assignment, false);
  std::vector<Partition> partitions;
  for (const Partition& turn : cost(first) <= cost(second) ? first : second) {
    bool after_control = false;
    for (const int node : turn.nodes) {
      const bool control = is_control(graph.nodes[node]);
      if (std::exchange(after_control, control) || control || node == turn.nodes.front() ||
          (turn.accelerated && assignment.cuts.contains(node))) {
        partitions.push_back({turn.accelerated, {}});
      }
      partitions.back().nodes.push_back(node);
    }
  }
  return partitions;
}

void keep_small_partitions_on_cpu(const Graph& graph, double least_work, Assignment& assignment) {
  if (std::ranges::count(assignment.accelerated, false) == 0) return;
  for (const Partition& part : partition(graph, assignment)) {
    double work = 0;
    for (const int index : part.nodes) {
      const Node& node = graph.nodes[index];
      // A matmul stays on the accelerator whatever its size, since users expect to find it there.
      if (node.op.traits().is_matmul) work += least_work;
      if (!node.op.traits().moved.has(0)) work += graph.work(node);
    }
    if (!part.accelerated || work >= least_work) continue;
    for (const int index : part.nodes)
      assignment.refuse(
          index, "it lies between operators on the CPU, and is too small to be worth the trip to the accelerator");
  }
}

}  // namespace dragonet
