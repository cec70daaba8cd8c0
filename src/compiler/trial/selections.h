// A selection is a node that compares or ranks floats to decide which results there are, and so how many. Examples are
// a detector's threshold, its topk and its non-maximum suppression.
//
// The smallest error can change the shapes of everything after a selection, so two runs are comparable only if they
// make the same selections. Accuracy is then measured on the layer outputs that the selections start from, which exist
// even if nothing is selected.
#pragma once

#include "compiler/graph/graph.h"

namespace dragonet {

// Finds a graph's selections. There are none if no size in the graph depends on floats.
class Selections {
 public:
  explicit Selections(const Graph& graph);

  bool empty() const { return results_.empty(); }
  bool has(int node) const { return is_selection_[node]; }
  // Returns whether a node is a selection or lies between the last layers and one, as the decoding of boxes does.
  bool is_postprocessing(int node) const { return is_postprocessing_[node]; }
  // Returns the floats that postprocessing reads from the layers.
  const ValueIds& sources() const { return sources_; }
  // Returns the result of each selection, in the order of the nodes.
  const ValueIds& results() const { return results_; }

 private:
  void find_selections(const Graph& graph, const std::vector<bool>& feeds_layer);
  void find_postprocessing(const Graph& graph, const std::vector<bool>& feeds_layer);
  void find_sources(const Graph& graph);

  std::vector<bool> is_selection_, is_postprocessing_;
  ValueIds sources_, results_;
};

// Stores PyTorch's operands and result in the node that made the decision behind `id`. That node is the producer of
// `id`, or an earlier node that only data movement separates from it.
void note_pytorchs_decision(Graph& graph, ValueId id, PyTorchDecision decision);

}  // namespace dragonet
