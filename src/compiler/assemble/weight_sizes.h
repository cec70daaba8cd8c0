#pragma once

#include "compiler/graph/constant_pool.h"
#include "compiler/graph/graph.h"

namespace dragonet {

struct SizedWeight {
  const void* identity = nullptr;  // Equal in every graph that uses this weight.
  int64_t bytes = 0;               // The size on the accelerator.
  int64_t unpacked_bytes = 0;  // The size as passed to the accelerator's compiler, where a 4-bit value takes a byte.
};

// Finds each node's weight, and how much memory it takes on an accelerator.
class WeightSizes {
 public:
  // Returns the size of a layer's weight or of another node's largest constant, or an empty result if there is none.
  // `precision` applies unless the weight has already been quantized.
  SizedWeight of(const Graph& graph, const Node& node, Precision precision);

 private:
  ConstantPool contents_;
};

}  // namespace dragonet
