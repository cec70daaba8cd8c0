// Keeps a method correct in fp16 on inputs other than its example. This is the entry point of the ranges folder.
//
// fp16 overflows at 65504, underflows near 6e-8, and has 11 significant bits. The planner deals with that in four
// steps, which are its public functions:
// - It rewrites the graph so that values stay in range (passes::stabilize, level_masks.h, rescale.h).
// - It moves to the CPU the nodes that always need fp32 (exact_values.h).
// - It simulates other inputs (stress_inputs.h), and fixes what goes wrong (drift.h, remedies.h).
// - It adds run-time checks for whatever could still go wrong (guards.h, input_limits.h).
#pragma once

#include "compiler/ranges/input_limits.h"
#include "compiler/ranges/remedies.h"

namespace dragonet::ranges {

// Call the public functions in the order in which they are declared.
class RangePlanner {
 public:
  RangePlanner(Model& model, int method, const Target& target, const Runner& runner, Moves moves)
      : method_(model.methods[method]), tracer_{model, method_, target, runner}, moves_(moves) {}

  // Rewrites the graph. This adds and removes nodes, so it must come before quantization.
  Status rewrite();
  // Moves to the CPU the nodes that need more than fp16 whatever the inputs.
  Status keep_exact_values(Assignment& assignment);
  // Simulates the stress inputs, applies remedies, and finds the input limits. Call it once the accelerator has refused
  // the nodes that it cannot take.
  Status try_stress_inputs(Assignment& assignment);
  // Gives the nodes their guards, and returns the input limits that a run must check as well. Call it again whenever
  // the assignment changes.
  std::vector<schema::InputLimit> guard(const Assignment& assignment);

 private:
  bool has_fp16() const { return tracer_.target.has_fp16; }
  // Stress inputs are not used with integers, which have calibrated ranges, or for a stage, whose inputs no caller
  // sets.
  bool uses_stress_inputs() const;
  void mark_masks();
  // Makes the stress inputs on first use. They stay valid, since no rewrite changes the method's inputs or outputs.
  Result<std::span<const StressInput>> stress_inputs();
  Result<std::vector<double>> measure_peaks();
  void choose_precise_nodes();
  Status find_cpu_limits(const Assignment& assignment);

  Method& method_;
  Tracer tracer_;
  Moves moves_;
  std::vector<StressInput> stress_inputs_;
  std::vector<bool> needs_whole_numbers_;  // By node.
  std::vector<double> peaks_;              // By value: its largest magnitude on the ordinary stress inputs, if any ran.
  std::vector<InputLimits> limits_;
};

}  // namespace dragonet::ranges
