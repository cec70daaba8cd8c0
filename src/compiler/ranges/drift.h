// Finds recurrent states that drift: their fp16 rounding errors build up from call to call. It runs a stream of calls
// exactly and in simulated fp16, and extrapolates the growth of the error to a long stream.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/ranges/stress_inputs.h"

namespace dragonet::ranges {

// Moves to the CPU the nodes that feed a drifting state back into itself. A loop that forgets its errors, as a GRU's
// does, stays on the accelerator. So does a cache, which only moves its elements.
Status keep_drifting_states(const Tracer& tracer, std::span<const StressInput> stress_inputs, Assignment& assignment);

}  // namespace dragonet::ranges
