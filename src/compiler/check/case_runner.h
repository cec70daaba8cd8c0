// Runs a compiled method on its cases (cases.h), on the CPU or on the accelerator's emulator.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "compiler/assemble/options.h"
#include "compiler/assemble/partitioner.h"
#include "compiler/check/cases.h"

namespace dragonet {

// A quick check emulates a method whole only if one call takes at most this long.
inline constexpr double kQuickSeconds = 10;

// A compiled variant in a form that this machine can run, and what is already known from running it.
struct Trial {
  ProgramFile file;
  bool too_large = false;  // The file is too large to load on this machine.
  // The file is known to load.
  bool loads = false;
  std::map<const Method*, std::vector<Tensors>> results;  // The results of the methods whose cases have already run.
};

class CaseRunner {
 public:
  // One list of tensors for each case.
  using Results = std::vector<Tensors>;

  // `assignment` must be the one that the method was compiled with.
  CaseRunner(const Tracer& tracer, std::span<const Case> cases, const Assignment& assignment)
      : tracer_(tracer), method_(tracer.method), cases_(cases), assignment_(assignment) {}

  // Estimates how long emulating one call takes.
  double seconds_to_run() const;
  // Estimates how long emulating the whole method on all its cases takes. Returns nothing if a check at this level
  // would be partial.
  std::optional<double> seconds_if_whole(CheckLevel level) const;
  std::vector<Runner::Call> calls() const;
  // Returns each case's outputs, or its traced_results() if the graph has Selections. `seconds` is the expected time.
  Result<Results> run(const Trial& trial, double seconds) const;

 private:
  Result<Results> run_file(const Trial& trial, double seconds) const;
  Result<Results> run_showing_selections(double seconds) const;

  Tracer tracer_;
  const Method& method_;
  std::span<const Case> cases_;
  const Assignment& assignment_;
};

}  // namespace dragonet
