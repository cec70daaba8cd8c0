#pragma once

#include "compiler/ranges/input_limits.h"
#include "compiler/ranges/remedies.h"

namespace dragonet::ranges {

// Keeps one method right on a target with fp16, on inputs other than its example. Its steps come in this order.
class RangePlanner {
 public:
  RangePlanner(Model& model, int method, const Target& target, const Runner& runner, Moves moves)
      : method_(model.methods[method]), tracer_{model, method_, target, runner}, moves_(moves) {}

  // Before quantization, as it changes the graph's nodes.
  Status rewrite();
  // Moves the nodes that need more than fp16 whatever the inputs.
  Status keep_exact_values(Assignment& assignment);
  // Once the accelerator has refused what it cannot take: tries the probes, and mends or fences off what goes wrong.
  Status try_probes(Assignment& assignment);
  // For each final assignment: gives the nodes their guards, and returns the limits that a run must check as well.
  std::vector<schema::InputLimit> guard(const Assignment& assignment);

 private:
  bool has_half() const { return tracer_.target.has_half; }
  // Integers have ranges of their own, and a stage's inputs are not a caller's.
  bool uses_probes() const;
  void mark_masks();
  // The probes are made once, since no rewrite changes what the method takes or gives.
  Result<std::span<const Probe>> probes();
  Result<std::vector<double>> measure_peaks();
  void choose_precise_nodes();
  Status find_cpu_limits(const Assignment& assignment);

  Method& method_;
  Tracer tracer_;
  Moves moves_;
  std::vector<Probe> probes_;
  std::vector<bool> needs_whole_numbers_;  // By node.
  std::vector<double> peaks_;              // By value, if there were probes.
  std::vector<InputLimits> limits_;
};

}  // namespace dragonet::ranges
