// Divides a graph into partitions: groups of nodes that run as one step, on the accelerator or on the CPU.
#pragma once

#include <set>

#include "compiler/graph/subgraph.h"

namespace dragonet {

// Work that is cheap enough to move to the CPU for accuracy's sake: about a millisecond on a phone.
inline constexpr double kCheapWork = 2e7;

// Which of a graph's nodes go to the accelerator.
struct Assignment {
  Assignment(const Graph& graph, bool all) : accelerated(graph.nodes.size(), all), reasons(graph.nodes.size()) {}

  std::vector<bool> accelerated;
  std::vector<std::string> reasons;  // By node: why it fell back to the CPU, or an empty string.
  std::set<int> cuts;                // Nodes that must start a partition.
  bool is_precise = false;           // Every node uses its precise formula; see Safeguards::precise.

  void refuse(int node, std::string reason) {
    accelerated[node] = false;
    reasons[node] = std::move(reason);
  }
  void restore(int node) {
    accelerated[node] = true;
    reasons[node].clear();
  }
};

struct Partition {
  bool accelerated;
  NodeIds nodes;
};

// Returns the fewest partitions that can run one after another, in that order. Each branch or loop is a partition by
// itself.
std::vector<Partition> partition(const Graph& graph, const Assignment& assignment);

// Moves to the CPU each accelerated partition that would take longer to dispatch than to compute, unless it is the
// whole graph. `least_work` is CostModel::least_work.
void keep_small_partitions_on_cpu(const Graph& graph, double least_work, Assignment& assignment);

}  // namespace dragonet
