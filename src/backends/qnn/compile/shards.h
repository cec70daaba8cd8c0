#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "compiler/assemble/backend_compiler.h"

namespace dragonet::qnn {

// The graphs of one context.
struct Shard {
  std::vector<size_t> graphs;
  int64_t repeated_bytes = 0;  // Of constants, that sharing would save.
};

// Puts each graph with those that have most of its weights, and then as many such groups in a context as `limits`
// allow.
std::vector<Shard> group_into_shards(std::span<const GraphSpec> graphs, std::span<const Bytes> constants,
                                     const WeightLimits& limits);

}  // namespace dragonet::qnn
