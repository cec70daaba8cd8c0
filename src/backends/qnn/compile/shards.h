#pragma once

#include "backends/qnn/api/graph_spec.h"
#include "compiler/assemble/backend_compiler.h"

namespace dragonet::qnn {

// The graphs of one context.
struct Shard {
  std::vector<size_t> graphs;
  int64_t repeated_bytes = 0;  // The bytes of constants that sharing would save.
};

// Groups each graph with the graphs that have most of its weights, and then packs as many groups into a context as
// `limits` allow.
std::vector<Shard> group_into_shards(std::span<const GraphSpec> graphs, std::span<const Bytes> constants,
                                     const WeightLimits& limits);

}  // namespace dragonet::qnn
