// Works out the correct results of a method's cases, and measures how close other results come to them.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/check/cases.h"
#include "compiler/trial/selections.h"

namespace dragonet {

// The SQNR of each result over all the cases: of the whole tensor, and of its worst part (see tally.h).
struct Grades {
  std::vector<double> whole, by_part;
};

// Where the graph has choices or selections (choices.h, selections.h), the correct results depend on how ties fell.
class Grader {
 public:
  // One list of tensors for each case.
  using Results = std::vector<Tensors>;

  Grader(const Tracer& tracer, std::span<const Case> cases) : tracer_(tracer), method_(tracer.method), cases_(cases) {}

  // Returns whether the graph has Selections. If so, Results hold all of its traced_results(), and are graded on those.
  bool selects() const { return selects_; }
  Results expected() const;
  // Returns the exact results, given the selections that were made in `actual`.
  Result<Results> expected_beside(const Results& actual) const;
  // Returns the exact results, given the accelerator's choices wherever those differ only at ties.
  Result<Results> expected_at_ties(const Assignment& assignment, double seconds) const;
  // Simulates the cases. If `expected` holds traced results, the simulation copies their choices.
  Result<Results> simulate(const Roundings& roundings, const Results& expected) const;
  Grades grade(const Results& expected, const Results& actual) const;
  // Keeps only the grades of results in which a tie causes a real jump, and sets the others to infinity. A tie in a
  // rounding leaves a whole number off by one, which is no fault. But in a fraction or a remainder, it is a jump.
  Grades jumps_in_real_results(Grades grades) const;

 private:
  Tracer tracer_;
  const Method& method_;
  std::span<const Case> cases_;
  bool selects_ = !Selections(method_.graph).empty();
};

}  // namespace dragonet
