// Chooses what an accelerator tests in each run, so that an overflow in fp16 never becomes a finite, wrong result.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/assemble/target.h"

namespace dragonet::ranges {

// A guarded value must stay within this. An overflow gives 65536 or more, and may then have 16384 taken from it.
inline constexpr double kGuardedMost = 49152;

// Replaces the guards of the graph's nodes. Those that cost the accelerator work are placed only if `may_add_work`,
// and then all of them if they fit a budget, or else those whose `peaks` are large. Those may be empty.
// Returns whether every possible overflow is now either proven harmless or guarded.
bool place_guards(Graph& graph, const Assignment& assignment, const Target& target, std::span<const double> peaks,
                  bool may_add_work);

}  // namespace dragonet::ranges
