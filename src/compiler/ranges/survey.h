// A survey runs stress inputs on the CPU, both exactly and in simulated fp16, and records the range and the accuracy of
// every value.
#pragma once

#include "base/extremes.h"
#include "compiler/ranges/stress_inputs.h"

namespace dragonet::ranges {

// What a survey found for one stress input.
struct Findings {
  bool is_valid = false;  // If false, the model refused the input, and no other field is set.
  // These three are indexed by value.
  std::vector<Extremes> extremes;  // The value's range in the exact run.
  std::vector<double> decibels;    // The value's SQNR in the fp16 run, including the errors that it inherits.
  std::vector<bool> is_tiny;       // The exact value is too small for fp16 to hold to 35 dB.
  // By node: an operand of the exact run is outside the domain of its Fp16Form.
  std::vector<bool> leaves_domain;
  Tensors exact, rounded;  // The traced_results() of the exact run and of the fp16 run.
};

// If `roundings` is empty, only the exact run is made.
Result<std::vector<Findings>> survey(const Tracer& tracer, std::span<const StressInput> stress_inputs,
                                     const Roundings& roundings);

// Returns each value's largest magnitude on the ordinary stress inputs. NaN and infinity do not count.
std::vector<double> ordinary_peaks(const Graph& graph, std::span<const StressInput> stress_inputs,
                                   std::span<const Findings> findings);

}  // namespace dragonet::ranges
