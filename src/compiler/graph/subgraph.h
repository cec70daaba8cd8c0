#pragma once

#include "compiler/graph/graph.h"

namespace dragonet {

// Positions in Graph::nodes, in an order in which they can run.
using NodeIds = std::vector<int>;

// Some of a graph's nodes as a graph of their own. It shares the parent's constants.
struct Subgraph {
  Graph graph;
  ValueIds inputs, outputs;  // The parent's values that its boundary stands for.
};

// `uses` is the parent's use_counts(); a value is an output if anything outside `nodes` uses it.
Subgraph extract(const Graph& parent, std::span<const int> nodes, std::span<const int> uses);

// Equal for nodes that differ only in the values and scales of their tensors.
std::string signature(const Graph& graph, const Node& node);

}  // namespace dragonet
