// Runs probes on the CPU, exactly and with fp16's rounding imitated, and records what each value and output does.
#pragma once

#include "base/extremes.h"
#include "compiler/ranges/probes.h"

namespace dragonet::ranges {

struct Findings {
  bool is_valid = false;  // Otherwise the model refuses the probe, and nothing else here is set.
  // By value.
  std::vector<Extremes> extremes;  // Of the exact run.
  std::vector<double> decibels;    // Of the rounded run, with the errors that the value inherits.
  std::vector<bool> is_tiny;       // fp16 could not hold even its exact form to 35 dB.
  // By node: an operand of the exact run is outside the domain of its HalfForm.
  std::vector<bool> leaves_domain;
  Tensors exact, rounded;  // The traced results.
};

// With no `roundings` there is no rounded run.
Result<std::vector<Findings>> survey(const Tracer& tracer, std::span<const Probe> probes, const Roundings& roundings);

// For each value, its largest magnitude on the ordinary probes. NaN and infinity do not count.
std::vector<double> ordinary_peaks(const Graph& graph, std::span<const Probe> probes,
                                   std::span<const Findings> findings);

}  // namespace dragonet::ranges
