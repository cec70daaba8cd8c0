#pragma once

#include "compiler/graph/constant_pool.h"
#include "compiler/graph/graph.h"

namespace dragonet {

struct SizedWeight {
  const void* identity = nullptr;  // The same in every graph that has this weight.
  int64_t bytes = 0;               // On the accelerator.
  int64_t unpacked_bytes = 0;      // As its compiler is given them, with a whole byte for a 4-bit code.
};

// Finds the weights of nodes, and what they take on an accelerator.
class WeightSizes {
 public:
  // Of a layer's weight, or of another node's largest constant; empty if it has none. `precision` holds unless the
  // weight has been rounded already.
  SizedWeight of(const Graph& graph, const Node& node, Precision precision);

 private:
  ConstantPool contents_;
};

}  // namespace dragonet
