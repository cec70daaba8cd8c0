// Places guards: range checks that an accelerator makes in every run (see Guard in graph.h). They make sure that an
// overflow in fp16 fails the run, and never becomes a finite but wrong result.
//
// Interval analysis finds the values that may overflow. An overflow usually stays visible in later values, so one late
// guard can cover many earlier nodes.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/assemble/target.h"

namespace dragonet::ranges {

// The largest magnitude that a guard allows. An overflow gives 65536 or more, and is still caught after a later node
// has subtracted up to 16384 from it.
inline constexpr double kGuardedMost = 49152;

// Replaces the guards of the graph's nodes. Returns whether every possible overflow is either harmless or guarded.
// - A result that may overflow and leaves the accelerator is always guarded, since the CPU checks it for free.
// - Guards on the domains of functions and on inner results cost time on the accelerator, and need `may_add_work`.
// - If inner results need more guards than a budget allows, or `may_add_work` is false, only those whose peak is within
//   a factor of 64 of kGuardedMost are guarded.
//
// `peaks` has each value's largest magnitude on the ordinary stress inputs, and is empty if none ran.
bool place_guards(Graph& graph, const Assignment& assignment, const Target& target, std::span<const double> peaks,
                  bool may_add_work);

}  // namespace dragonet::ranges
