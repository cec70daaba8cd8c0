#pragma once

#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/run/schema.h"

namespace dragonet::qnn {

// Partitions that are lowered but not yet compiled: their operator lists, and their descriptions for the file.
struct Draft {
  BackendData data;
  std::vector<GraphSpec> lists;
  ConstantPool weights;
  int64_t spill_bytes = 0;  // The largest spill buffer that any context needs.

  Status add(const Graph& partition, const Dialect& dialect);
  // Returns `data` together with the operator lists, whose constants are added to `pool`.
  BackendData with_lists(ConstantPool& pool) const;
  int64_t operator_count() const;
};

}  // namespace dragonet::qnn
