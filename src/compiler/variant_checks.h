// Holds the cases that a variant's methods are checked on, and makes and tries their self-test probes.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "compiler/check/checker.h"
#include "compiler/quantize/quantizer.h"

namespace dragonet {

// The class refers to its caller's model and placement, and so always sees their current state.
class VariantChecks {
 public:
  VariantChecks(const Model& model, const Target& target, const CompileOptions& options, const Runner& runner,
                const Progress& progress, const std::vector<Assignment>& placement)
      : model_(model),
        target_(target),
        options_(options),
        runner_(runner),
        progress_(progress),
        placement_(placement) {}

  // Chooses a method's cases. Call it once for each method, before any of the functions below.
  Status choose_cases(int index, quantize::Quantizer& quantizer);
  // Returns why a method is not checked, or an empty string if it is.
  std::string why_unchecked(int method) const;
  Checker checker(int method) const {
    return {tracer_of(method), cases_[method], placement_[method], options_.fallback};
  }
  // Returns the most bytes of stand-in that a quick check loads. The check runs every graph of a method in one process,
  // and each graph is then compiled with its own copy of the weights.
  int64_t most_stand_in_bytes() const;

  // Makes the probes of the methods that are quick to emulate if `quick` is set, and else of the others. Returns a map
  // from each of those methods to the plan in which to try its probe.
  Result<std::map<int, int>> add_probes(schema::Variant& variant, bool quick) const;
  // Runs all cases and the probes of `plans` ahead of the checks. A probe that fails on the emulator would reject a
  // correct device, so it is dropped.
  void try_with_probes(Trial& trial, const std::map<int, int>& plans, schema::Variant& variant) const;

 private:
  int method_count() const { return static_cast<int>(model_.methods.size()); }
  Tracer tracer_of(int method) const { return {model_, model_.methods[method], target_, runner_}; }
  CaseRunner case_runner(int method) const { return {tracer_of(method), cases_[method], placement_[method]}; }
  // Loading may take long, so one process tries to run the cases of all methods. If that fails, each check finds out
  // why. The probes of the `probed` plans run last. Returns whether each of those passed.
  std::vector<bool> run_ahead(Trial& trial, std::span<const int> probed) const;
  // Returns whether the check emulates the method, and one more call of it costs next to nothing.
  bool is_quick_to_emulate(int method) const;

  const Model& model_;
  const Target& target_;
  const CompileOptions& options_;
  const Runner& runner_;
  const Progress& progress_;
  // These two are indexed by method.
  const std::vector<Assignment>& placement_;
  std::vector<std::vector<Case>> cases_;
};

}  // namespace dragonet
