// Checks a compiled method against the expected results of its cases (cases.h), and diagnoses a mismatch.
//
// There are four kinds of check: on the CPU, in floats on the accelerator's emulator, quantized, and a partial check
// for a method that is too slow or too large to emulate whole.
#pragma once

#include <variant>

#include "compiler/check/case_runner.h"
#include "compiler/check/diagnosis.h"
#include "compiler/check/grader.h"
#include "format/schema.h"

namespace dragonet {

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
        grader_(tracer, cases),
        case_runner_(tracer, cases, assignment) {}

  Result<Report> check(const Trial& trial, CheckLevel level) const;

 private:
  using Results = Grader::Results;

  double needed_decibels() const;
  Result<Report> check_on_cpu(const Trial& trial) const;
  Result<Report> check_whole(const Trial& trial, double seconds) const;
  Result<Report> check_quantized(const Trial& trial, double seconds) const;
  Result<Report> check_partially(const Trial& trial, double seconds) const;
  Error too_sensitive(double decibels) const;

  Tracer tracer_;
  const Method& method_;
  const Target& target_;
  const Runner& runner_;
  std::span<const Case> cases_;
  const Assignment& assignment_;
  bool has_fallback_;
  Grader grader_;
  CaseRunner case_runner_;
};

}  // namespace dragonet
