// The part of a session's state that its tokens have filled.
#pragma once

#include <functional>

#include "generate/schema.h"
#include "runtime/program.h"

namespace dragonet::llm {

// How far a state has been filled.
struct Fill {
  int64_t tokens = 0;
  int64_t written = 0;  // One past the furthest position that a run has written, padding included.
};

using VisitBytes = std::function<void(std::span<std::byte>)>;

// Visits the bytes of state `index` that later tokens may read. A cache is visited by head, position and channel,
// whatever its layout. `data` points to that state.
void visit_filled(const Program& program, const Rewinding& rewinding, int32_t index, std::byte* data, Fill fill,
                  const VisitBytes& visit);

}  // namespace dragonet::llm
