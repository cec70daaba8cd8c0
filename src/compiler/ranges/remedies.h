// A remedy is a small change that makes fp16 accurate on a stress input: a precise formula for some nodes, or else
// moving the nodes at fault to the CPU. The less likely the input, the less speed its remedy may cost.
#pragma once

#include "compiler/ranges/verdicts.h"

namespace dragonet::ranges {

// Says which nodes may be moved from the accelerator to the CPU.
enum class Moves { kNone, kOverflows, kAny };

// Simulates the stress inputs, and applies a remedy wherever one helps. `graph` must be the tracer's graph. Returns the
// ordinary_peaks().
Result<std::vector<double>> apply_remedies(const Tracer& tracer, Graph& graph,
                                           std::span<const StressInput> stress_inputs, Moves moves,
                                           Assignment& assignment);

}  // namespace dragonet::ranges
