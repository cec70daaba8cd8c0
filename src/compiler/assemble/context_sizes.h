// An accelerator reads every slot that it is given, filled or not. So a method whose caches are in pages gets further
// graphs, for early positions, that are given only the first pages.
#pragma once

#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"

namespace dragonet {

struct SmallerContext {
  int32_t position_input;
  int64_t last_position;
};

// Smallest first, each with twice the pages of the one before. None if the method has no such caches, or if each graph
// would need its own copy of the weights.
std::vector<SmallerContext> smaller_contexts(const Method& method, const Target& target);
// It has the same nodes in the same order, so all decisions hold for it too.
Result<Graph> up_to_position(Graph graph, int64_t last_position);

}  // namespace dragonet
