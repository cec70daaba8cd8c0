// The ways to look for the cause of a wrong result. Each names only nodes that `assignment` accelerates.
#pragma once

#include "compiler/check/diagnosis.h"
#include "compiler/check/grader.h"

namespace dragonet {

// What the accelerator gets wrong, on the first case that shows anything.
Result<Diagnosis> find_miscomputed(const Tracer& tracer, std::span<const Case> cases, const Assignment& assignment);
// The nodes whose values fp16 cannot hold.
Result<Diagnosis> find_out_of_range(const Tracer& tracer, std::span<const Case> cases, const Assignment& assignment);
// All that the results under `needed` decibels depend on, if that is little work for the CPU.
Diagnosis find_cheap_sources(const Graph& graph, const Grades& grades, double needed, const Assignment& assignment);

}  // namespace dragonet
