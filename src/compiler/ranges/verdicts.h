// Interprets a survey's findings for one placement of the graph: which nodes leave fp16's range, and how noisy the
// results are.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/ranges/survey.h"

namespace dragonet::ranges {

// An accelerated node that meets values which it cannot compute with in fp16.
struct RangeViolation {
  int node;
  bool is_overflow;  // If false, an operand is outside the node's domain.
  std::string reason;
};

// A magnitude beyond `most` counts as an overflow.
std::vector<RangeViolation> find_violations(const Graph& graph, const Assignment& assignment, const Findings& findings,
                                            double most);

// Returns whether every output of the exact run is within fp16's range.
bool has_representable_outputs(const Graph& graph, const Findings& findings);

// Compares the fp16 run of a stress input with the exact run.
class NoiseJudge {
 public:
  // A result's usual level is its largest power on the ordinary stress inputs.
  NoiseJudge(const Graph& graph, std::span<const StressInput> stress_inputs, std::span<const Findings> findings);

  // Returns the SQNR of each traced result, taking the larger of its actual and its usual level as the signal.
  std::vector<double> at_usual_level(const Findings& findings) const;
  // Returns the SQNR of each traced result relative to its actual level. On an ordinary input, the worst part counts.
  std::vector<double> at_own_level(const StressInput& stress, const Findings& findings) const;

 private:
  const Graph& graph_;
  std::vector<double> usual_powers_;
};

}  // namespace dragonet::ranges
