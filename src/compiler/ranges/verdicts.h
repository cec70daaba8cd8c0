// What a probe's findings mean for one placement of the graph.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/ranges/survey.h"

namespace dragonet::ranges {

// An accelerated node that meets values which it cannot compute with.
struct Trip {
  int node;
  bool is_overflow;  // Otherwise an operand is outside the node's domain.
  std::string reason;
};

// A magnitude beyond `most` counts as an overflow.
std::vector<Trip> find_trips(const Graph& graph, const Assignment& assignment, const Findings& findings, double most);

// Whether every output of the exact run is a number that fp16 holds.
bool has_representable_outputs(const Graph& graph, const Findings& findings);

// Judges the rounded run of a probe against the exact one.
class NoiseJudge {
 public:
  // The ordinary probes give each result's usual level.
  NoiseJudge(const Graph& graph, std::span<const Probe> probes, std::span<const Findings> findings);

  // By traced result, in decibels: against the larger of the result's own level and its usual one.
  std::vector<double> at_usual_level(const Findings& findings) const;
  // The same against its own level, and on an ordinary probe part by part.
  std::vector<double> at_own_level(const Probe& probe, const Findings& findings) const;

 private:
  const Graph& graph_;
  std::vector<double> usual_powers_;
};

}  // namespace dragonet::ranges
