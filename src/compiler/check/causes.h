// Three ways to find the cause of a wrong result. Each blames only nodes that `assignment` puts on the accelerator.
#pragma once

#include "compiler/check/diagnosis.h"
#include "compiler/check/grader.h"

namespace dragonet {

// Finds the nodes that the accelerator computes wrongly, using the first case that reveals any.
Result<Diagnosis> find_miscomputed(const Tracer& tracer, std::span<const Case> cases, const Assignment& assignment);
// Finds the nodes whose values fp16 cannot hold.
Result<Diagnosis> find_out_of_range(const Tracer& tracer, std::span<const Case> cases, const Assignment& assignment);
// Blames every node that a result with less than `needed` decibels depends on, if that is little work for the CPU.
Diagnosis find_cheap_sources(const Graph& graph, const Grades& grades, double needed, const Assignment& assignment);

}  // namespace dragonet
