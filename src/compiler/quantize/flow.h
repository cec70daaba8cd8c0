// Finds where each tensor is computed and where it is consumed, looking through nodes that only pass elements on.
#pragma once

#include "compiler/graph/graph.h"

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

}  // namespace dragonet::quantize
