// A selection is a node that decides, by comparing or ranking floats, which results there are and so how many: a
// detector's threshold, its topk and its non-maximum suppression. The least error changes the shapes of all that follows,
// so two runs can be compared only if they make the same selections. Their accuracy then shows in the layers' results
// that the selections start from, which are there even if nothing is selected.
#pragma once

#include "compiler/graph/graph.h"

namespace dragonet {

// All is empty or false for a graph in which no size follows from floats.
class Selections {
 public:
  explicit Selections(const Graph& graph);

  bool empty() const { return results_.empty(); }
  bool has(int node) const { return is_selection_[node]; }
  // Whether a node is a selection or lies between one and the last layers, as the decoding of boxes does.
  bool is_postprocessing(int node) const { return is_postprocessing_[node]; }
  // The floats that postprocessing reads from the layers.
  const ValueIds& sources() const { return sources_; }
  // Of each selection, in the order of the nodes.
  const ValueIds& results() const { return results_; }

 private:
  void find_selections(const Graph& graph, const std::vector<bool>& feeds_layer);
  void find_postprocessing(const Graph& graph, const std::vector<bool>& feeds_layer);
  void find_sources(const Graph& graph);

  std::vector<bool> is_selection_, is_postprocessing_;
  ValueIds sources_, results_;
};

// Keeps, in the node that makes `id` or the last before it that decides, what that had and gave in PyTorch. Only nodes that
// move data may lie between.
void note_pytorchs_decision(Graph& graph, ValueId id, PyTorchsDecision decision);

}  // namespace dragonet
