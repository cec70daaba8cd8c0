#pragma once

#include "compiler/assemble/options.h"
#include "compiler/check/cases.h"
#include "compiler/check/fault_finder.h"
#include "format/schema.h"

namespace dragonet {

// A compiled variant as this machine can run it, and what is already known of running it.
struct Trial {
  ProgramFile file;
  bool too_large = false;  // To be loaded here.
  bool loads = false;
  std::map<const Method*, std::vector<Tensors>> results;  // On their cases.
};

// Holds one method of a compiled variant against the expected results of its cases.
class Checker {
 public:
  // What was checked, if the file passes. Nothing, if it does not but the assignment has changed in a way that may
  // mend it.
  using Verdict = Result<std::optional<schema::Check>>;

  Checker(const Model& model, int method, std::span<const Case> cases, const Target& target, const Runner& runner)
      : method_(model.methods[method]),
        signature_(model.signatures[method_.signature]),
        cases_(cases),
        target_(target),
        runner_(runner),
        tracer_{model, method_, target, runner} {}

  // Before quantization: fails unless the graph itself, with any roundings that the model came with, gives PyTorch's
  // result.
  Status check_graph() const;
  // How long emulating the whole method on its cases takes, if a check at this level does that.
  std::optional<double> seconds_if_whole(CheckLevel level, const Assignment& assignment) const;
  std::vector<Runner::Call> calls() const;
  Verdict check(const Trial& trial, CheckLevel level, Assignment& assignment) const;
  // After the accelerator failed to compile or load the method: whether a change to `assignment` may mend it.
  Result<bool> reroute(Assignment& assignment, const FaultFinder::Values* values = nullptr) const;

 private:
  // One list of tensors for each case.
  using Results = std::vector<Tensors>;
  // In decibels, by result, over all the cases.
  struct Grades {
    std::vector<double> whole, by_part;
  };

  double seconds_to_run(const Assignment& assignment) const;
  Result<Results> run(const Trial& trial, double seconds) const;
  Results expected() const;
  Result<Results> expected_at_ties(const Assignment& assignment, double seconds) const;
  Result<Results> simulate(const Roundings& roundings, const Results& expected) const;
  Grades grade(const Results& expected, const Results& actual) const;
  Grades jumps_in_real_results(Grades grades) const;
  Verdict check_whole(const Trial& trial, double seconds, Assignment& assignment) const;
  Verdict check_quantized(const Trial& trial, double seconds, Assignment& assignment) const;
  Verdict check_in_part(const Trial& trial, double seconds, Assignment& assignment) const;
  Status expect_pytorchs(const Tensors& results) const;
  // Looks for a node at fault on each case in turn.
  Result<bool> reroute_on_cases(Assignment& assignment) const;
  // Moves the nodes whose values fp16 cannot hold to the CPU, and returns whether there were any.
  Result<bool> refuse_out_of_range(Assignment& assignment) const;
  // Moves all that the inaccurate results depend on to the CPU, if that is little work, and returns whether it did.
  bool refuse_cheap_sources(const Grades& grades, Assignment& assignment) const;
  Error too_sensitive(double decibels) const;

  const Method& method_;
  const schema::Method& signature_;
  std::span<const Case> cases_;
  const Target& target_;
  const Runner& runner_;
  Tracer tracer_;
};

}  // namespace dragonet
