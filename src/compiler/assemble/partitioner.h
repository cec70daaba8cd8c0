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
  std::vector<std::string> reasons;  // Why a node fell back.
  std::set<int> cuts;                // Nodes that must start a partition.
  bool is_precise = false;           // Every node takes its precise form, as Safeguards::precise says.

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

// The fewest partitions that can run one after another, in that order. A branch or a loop is one of its own.
std::vector<Partition> partition(const Graph& graph, const Assignment& assignment);

// Moves to the CPU each accelerated partition that would take longer to reach than to compute, unless it is all there
// is. `least_work` is as in CostModel.
void keep_slivers_on_cpu(const Graph& graph, double least_work, Assignment& assignment);

}  // namespace dragonet
