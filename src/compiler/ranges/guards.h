// Chooses what an accelerator tests in each run, so that an overflow in fp16 never becomes a finite, wrong result.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/assemble/target.h"

namespace dragonet::ranges {

// A guarded value must stay within this. An overflow gives 65536 or more, and may then have 16384 taken from it.
inline constexpr double kGuardedMost = 49152;

// Replaces the guards of the graph's nodes. A result that leaves the accelerator is always guarded, since the CPU tests
// it for free. Other guards cost cycles, and need `may_add_work`. If those on results exceed a budget, only the results
// whose `peaks` come near fp16's end get one. `peaks` is by value, and is empty if no probes ran.
// Returns whether every possible overflow is now either proven harmless or guarded.
bool place_guards(Graph& graph, const Assignment& assignment, const Target& target, std::span<const double> peaks,
                  bool may_add_work);

}  // namespace dragonet::ranges
