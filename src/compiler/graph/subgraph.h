#pragma once

#include "compiler/graph/graph.h"

namespace dragonet {

// Indices into Graph::nodes, in an order in which the nodes can run.
using NodeIds = std::vector<int>;

// Some of a graph's nodes, as a separate graph. It shares the parent's constants.
struct Subgraph {
  Graph graph;
  ValueIds inputs, outputs;  // The parent's values that correspond to the subgraph's inputs and outputs.
};

// `uses` is the parent's use_counts(); a value is an output if anything outside `nodes` uses it.
Subgraph extract(const Graph& parent, std::span<const int> nodes, std::span<const int> uses);

// Returns a key that is equal for nodes which differ only in the contents and scales of their tensors.
std::string signature(const Graph& graph, const Node& node);

}  // namespace dragonet
