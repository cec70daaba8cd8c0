#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/check/cases.h"
#include "compiler/trial/selections.h"

namespace dragonet {

// In decibels, by result, over all the cases.
struct Grades {
  std::vector<double> whole, by_part;
};

// Knows what a method's results on its cases should be, and measures how close others come.
class Grader {
 public:
  // One list of tensors for each case.
  using Results = std::vector<Tensors>;

  Grader(const Tracer& tracer, std::span<const Case> cases) : tracer_(tracer), method_(tracer.method), cases_(cases) {}

  // Whether the graph has Selections. Its results are then all its traced_results(), and are graded that way.
  bool selects() const { return selects_; }
  Results expected() const;
  // The exact results, given the selections in these.
  Result<Results> expected_beside(const Results& actual) const;
  // The exact results, given the choices that the accelerator makes wherever those differ only at ties.
  Result<Results> expected_at_ties(const Assignment& assignment, double seconds) const;
  // If `expected` are traced results, their choices are repeated.
  Result<Results> simulate(const Roundings& roundings, const Results& expected) const;
  Grades grade(const Results& expected, const Results& actual) const;
  // A tie in a rounding leaves a whole number one off, which is no fault. In a fraction or a remainder it is a jump.
  Grades jumps_in_real_results(Grades grades) const;

 private:
  Tracer tracer_;
  const Method& method_;
  std::span<const Case> cases_;
  bool selects_ = !Selections(method_.graph).empty();
};

}  // namespace dragonet
