#pragma once

#include "compiler/ranges/verdicts.h"

namespace dragonet::ranges {

// Which nodes may leave the accelerator.
enum class Moves { kNone, kOverflows, kAny };

// Makes fp16 right on the probes where a small change does that: first by precise formulas, and then
// by moving the nodes at fault to the CPU. `graph` is the tracer's own. Returns the peaks of ordinary_peaks().
Result<std::vector<double>> apply_remedies(const Tracer& tracer, Graph& graph, std::span<const Probe> probes,
                                           Moves moves, Assignment& assignment);

}  // namespace dragonet::ranges
