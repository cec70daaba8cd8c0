#pragma once

#include <variant>

#include "compiler/assemble/options.h"
#include "compiler/check/diagnosis.h"
#include "compiler/check/grader.h"
#include "format/schema.h"

namespace dragonet {

// A compiled variant as this machine can run it, and what is already known of running it.
struct Trial {
  ProgramFile file;
  bool too_large = false;  // To be loaded here.
  bool loads = false;
  std::map<const Method*, std::vector<Tensors>> results;  // On their cases.
};

// Holds one method of a compiled variant against the expected results of its cases. It only reports.
class Checker {
 public:
  // The record of what was checked, if the file passes. Otherwise what is wrong with it, which is never empty.
  using Report = std::variant<schema::Check, Diagnosis>;

  // `assignment` is the one that the method is compiled with. Without `has_fallback`, only faults are diagnosed.
  Checker(const Tracer& tracer, std::span<const Case> cases, const Assignment& assignment, bool has_fallback)
      : tracer_(tracer),
        method_(tracer.method),
        target_(tracer.target),
        runner_(tracer.runner),
        cases_(cases),
        assignment_(assignment),
        has_fallback_(has_fallback),
        grader_(tracer, cases) {}

  // How long emulating the whole method on its cases takes, if a check at this level does that.
  std::optional<double> seconds_if_whole(CheckLevel level) const;
  std::vector<Runner::Call> calls() const;
  Result<Report> check(const Trial& trial, CheckLevel level) const;

 private:
  using Results = Grader::Results;

  double seconds_to_run() const;
  double needed_decibels() const;
  Result<Results> run(const Trial& trial, double seconds) const;
  Result<Results> run_file(const Trial& trial, double seconds) const;
  Result<Results> run_showing_selections(double seconds) const;
  Result<Report> check_on_cpu(const Trial& trial) const;
  Result<Report> check_whole(const Trial& trial, double seconds) const;
  Result<Report> check_quantized(const Trial& trial, double seconds) const;
  Result<Report> check_in_part(const Trial& trial, double seconds) const;
  Error too_sensitive(double decibels) const;

  Tracer tracer_;
  const Method& method_;
  const Target& target_;
  const Runner& runner_;
  std::span<const Case> cases_;
  const Assignment& assignment_;
  bool has_fallback_;
  Grader grader_;
};

}  // namespace dragonet
