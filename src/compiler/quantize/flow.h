// Finds where each tensor is computed and where it is consumed, looking through nodes that only pass elements on.
#pragma once

#include "compiler/graph/model.h"

namespace dragonet::quantize {

// A node such as a reshape, a slice or a max pool passes elements on unchanged, so its result can keep the encoding of
// its operand. Such a node is said to follow its operand. A value's root is the value in which its elements were
// computed, found by going back through following nodes. Ranges and encodings belong to roots.
struct Flow {
  struct Read {
    int node;
    size_t operand;
  };

  explicit Flow(const Graph& graph);

  // Returns whether a root is read by exactly one operand of one node, and is not an output.
  bool has_one_use(ValueId id) const { return readers[id].size() == 1 && !is_output[id]; }

  std::vector<bool> follows;  // By node: whether it follows its operand.
  ValueIds root;              // By value: its root.
  // These three are indexed by root.
  std::vector<int> producer;  // -1 for an input or a constant.
  std::vector<std::vector<Read>> readers;
  std::vector<bool> is_output;
};

// Returns, for each value, whether it carries old state into new state with no matmul on the way, as a counter or a
// running sum does. Calibration cannot bound such a value, and its errors would build up from call to call.
std::vector<bool> accumulating_values(const Method& method);
// Returns, for each node, whether it reads a value that grows with a counter or a running sum, and so outgrows any
// range.
std::vector<bool> readers_of_growing_values(const Method& method);
// Returns, for each node, whether its result is later rounded to a whole number with no matmul on the way. A small
// error in such a result can become an error of 1.
std::vector<bool> sources_of_whole_numbers(const Graph& graph);

// A site is one place in the user's code that computes a value. This class numbers the sites, so that a method's graphs
// for different shapes give the same number to corresponding values. Whatever is measured or decided for a site then
// applies in all of those graphs.
class Sites {
 public:
  explicit Sites(const Model& model);

  size_t count() const { return count_; }
  int of(int method, ValueId id) const { return by_value_[method][id]; }
  int of(int method, const Node& node) const { return of(method, node.outputs[0]); }

 private:
  // Gives each input of a later stage the site of the corresponding value in the calibration graph `whole`.
  void join_stage_inputs(const Model& model, int whole);

  std::vector<std::vector<int>> by_value_;
  size_t count_ = 0;
};

}  // namespace dragonet::quantize
