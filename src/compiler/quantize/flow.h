#pragma once

#include "compiler/graph/model.h"

namespace dragonet::quantize {

// Where a graph's numbers are made and where they are used, looking through the nodes that only pass them on.
struct Flow {
  struct Read {
    int node;
    size_t operand;
  };

  explicit Flow(const Graph& graph);

  // Whether one operand of one node is all that uses a root's numbers.
  bool has_one_use(ValueId id) const { return readers[id].size() == 1 && !is_output[id]; }

  std::vector<bool> follows;  // By node: it passes on a computed float, and so keeps its encoding.
  ValueIds root;              // By value: the one in which its numbers were made.
  // By root.
  std::vector<int> producer;  // -1 for an input or a constant.
  std::vector<std::vector<Read>> readers;
  std::vector<bool> is_output;
};

// For each value, whether it carries old state into new with no product on the way, as a counter or a running sum does.
// Calibration cannot bound such a value, and its rounding errors would build up from call to call.
std::vector<bool> accumulating_values(const Method& method);
// For each node, whether it reads something that grows with a counter or a running sum, and so outgrows any range.
std::vector<bool> readers_of_growing_values(const Method& method);
// For each node, whether its result is cut to a whole number with no product on the way. A small error in it then
// becomes a whole step.
std::vector<bool> sources_of_whole_numbers(const Graph& graph);

// Numbers the computed values of a model, so that a method's graphs for different shapes give the same number to the
// same place in the user's code. What is learned or decided for a site then holds in all of them.
class Sites {
 public:
  explicit Sites(const Model& model);

  size_t count() const { return count_; }
  int of(int method, ValueId id) const { return by_value_[method][id]; }
  int of(int method, const Node& node) const { return of(method, node.outputs[0]); }

 private:
  // A later stage's input takes the site of the value that the graph for calibration computes in its place.
  void join_stage_inputs(const Model& model, int whole);

  std::vector<std::vector<int>> by_value_;
  size_t count_ = 0;
};

}  // namespace dragonet::quantize
