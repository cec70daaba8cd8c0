// Checks a compiled method against the expected results of its cases (cases.h), and diagnoses a mismatch.
//
// There are four kinds of check: on the CPU, in floats on the accelerator's emulator, quantized, and a partial check
// for a method that is too slow or too large to emulate whole.
#pragma once

#include <variant>

#include "compiler/assemble/options.h"
#include "compiler/check/diagnosis.h"
#include "compiler/check/grader.h"
#include "format/schema.h"

namespace dragonet {

// A compiled variant in a form that this machine can run, and what is already known from running it.
struct Trial {
  ProgramFile file;
  bool too_large = false;  // The file is too large to load on this machine.
  // The file is known to load.
  bool loads = false;
  std::map<const Method*, std::vector<Tensors>> results;  // The results of the methods whose cases have already run.
};

// The Checker only reports, and changes no decision.
class Checker {
 public:
  // Holds the record of what was checked if the method passes, and otherwise a diagnosis, which is never empty.
  using Report = std::variant<schema::Check, Diagnosis>;

  // `assignment` must be the one that the method was compiled with. Without `has_fallback`, only nodes that are
  // computed wrongly are diagnosed, and not those that are merely too inaccurate in fp16.
  Checker(const Tracer& tracer, std::span<const Case> cases, const Assignment& assignment, bool has_fallback)
      : tracer_(tracer),
        method_(tracer.method),
        target_(tracer.target),
        runner_(tracer.runner),
        cases_(cases),
        assignment_(assignment),
        has_fallback_(has_fallback),
        grader_(tracer, cases) {}

  // Estimates how long emulating the whole method on all its cases takes. Returns nothing if a check at this level
  // would be partial.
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
