#pragma once

#include "compiler/assemble/options.h"
#include "compiler/check/fault_finder.h"
#include "compiler/trial/trace.h"
#include "format/schema.h"

namespace dragonet {

// A compiled variant as this machine can run it, and what is already known of running it.
struct Trial {
  ProgramFile file;
  bool too_large = false;  // To be loaded here.
  bool loads = false;
  std::map<const Method*, Tensors> outputs;  // On their examples.
};

// Holds one method of a compiled variant against the expected result of its example: PyTorch's or, once integers are
// involved, that of the same graph in fp32.
class Checker {
 public:
  // What was checked, if the file passes. Nothing, if it does not but the assignment has changed in a way that may
  // mend it.
  using Verdict = Result<std::optional<schema::Check>>;

  Checker(const Model& model, int method, const Target& target, const Runner& runner)
      : method_(model.methods[method]),
        signature_(model.signatures[method_.signature]),
        target_(target),
        runner_(runner),
        tracer_{model, method_, target, runner} {}

  // Before quantization: fails unless the graph itself, with any roundings that the model came with, gives PyTorch's
  // result.
  Status check_graph() const;
  // How long emulating the whole method takes, if a check at this level does that.
  std::optional<double> seconds_if_whole(CheckLevel level, const Assignment& assignment) const;
  Verdict check(const Trial& trial, CheckLevel level, Assignment& assignment) const;
  // After the accelerator failed to compile or load the method: whether a change to `assignment` may mend it.
  Result<bool> reroute(Assignment& assignment, const FaultFinder::Values* values = nullptr) const;

 private:
  double seconds_to_run(const Assignment& assignment) const;
  Result<Tensors> run(const Trial& trial, double seconds) const;
  Verdict check_whole(const Trial& trial, double seconds, Assignment& assignment) const;
  Verdict check_quantized(const Trial& trial, double seconds, Assignment& assignment) const;
  Verdict check_sample(const Trial& trial, double seconds, Assignment& assignment) const;
  NodeIds choose_sample(const Graph& graph, const Assignment& assignment) const;
  // Traces the method in fp32, and fails if that already differs from PyTorch.
  Status trace_exactly(const Tracer::Visit& visit) const;
  Status expect_pytorchs(const Tensors& outputs) const;
  double worst_decibels(const Tensors& outputs) const;
  // Moves the nodes whose values fp16 cannot hold to the CPU, and returns whether there were any.
  Result<bool> refuse_out_of_range(Assignment& assignment) const;
  // Moves all that the inaccurate outputs depend on to the CPU, if that is little work, and returns whether it did.
  bool refuse_cheap_sources(const Tensors& outputs, Assignment& assignment) const;
  Error too_sensitive(double decibels) const;

  const Method& method_;
  const schema::Method& signature_;
  const Target& target_;
  const Runner& runner_;
  Tracer tracer_;
};

}  // namespace dragonet
