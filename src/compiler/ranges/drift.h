#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/ranges/probes.h"

namespace dragonet::ranges {

// Moves to the CPU each loop from a state back to itself in which fp16's rounding errors build up from call to call.
// A loop that forgets its errors, as a GRU's does, stays, and so does a cache, which only moves its elements.
Status keep_drifting_states(const Tracer& tracer, std::span<const Probe> probes, Assignment& assignment);

}  // namespace dragonet::ranges
