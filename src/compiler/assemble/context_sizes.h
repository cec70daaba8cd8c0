// Derives graphs for shorter contexts. An accelerator reads every slot of a KV cache, filled or not. So a method with
// paged caches gets extra graphs for early positions, which are given only the first pages.
#pragma once

#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"

namespace dragonet {

struct SmallerContext {
  int32_t position_input;
  int64_t last_position;
};

// Returns the shorter contexts in increasing order, each with twice the pages of the one before. Returns none if the
// method has no paged caches, or if each graph would need its own copy of the weights.
std::vector<SmallerContext> smaller_contexts(const Method& method, const Target& target);
// Returns the graph with only the pages needed up to `last_position`. It has the same nodes in the same order, so all
// decisions about the original apply to it too.
Result<Graph> up_to_position(Graph graph, int64_t last_position);

}  // namespace dragonet
