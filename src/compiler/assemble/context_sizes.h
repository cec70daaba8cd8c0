// An accelerator reads every slot that it is given, filled or not. So a method whose caches are in pages gets further
// graphs, for early positions, that are given only the first pages.
#pragma once

#include "compiler/graph/model.h"

namespace dragonet {

struct SmallerContext {
  Method method;  // With the same nodes in the same order, so that all decisions hold for it too.
  int32_t position_input;
  int64_t last_position;
};

// Smallest first, each with twice the pages of the one before. None, if the method has no such caches.
Result<std::vector<SmallerContext>> smaller_contexts(const Method& method);

}  // namespace dragonet
