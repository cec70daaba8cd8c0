#include "compiler/check/case_runner.h"

#include <algorithm>

#include "compiler/assemble/assembler.h"
#include "compiler/trial/choices.h"
#include "compiler/trial/selections.h"

namespace dragonet {

double CaseRunner::seconds_to_run() const {
  double seconds = 0;
  for (size_t i = 0; i < method_.graph.nodes.size(); ++i) {
    if (assignment_.accelerated[i])
      seconds += tracer_.target.accelerator->seconds_to_run(method_.graph, method_.graph.nodes[i]);
  }
  return seconds;
}

std::optional<double> CaseRunner::seconds_if_whole(CheckLevel level) const {
  const double seconds = seconds_to_run();
  if (level != CheckLevel::kFull && seconds > kQuickSeconds) return std::nullopt;
  return seconds * static_cast<double>(cases_.size());
}

std::vector<Runner::Call> CaseRunner::calls() const {
  std::vector<Runner::Call> calls;
  for (const Case& own : cases_) calls.push_back(own.call);
  return calls;
}

// The file does not output its selections, so they come from a copy of the graph that does. Both compute alike, so the
// file's outputs replace the copy's wherever their shapes match.
Result<CaseRunner::Results> CaseRunner::run(const Trial& trial, double seconds) const {
  DGN_LET(Results results, run_file(trial, seconds));
  if (Selections(method_.graph).empty()) return results;
  DGN_LET(Results shown, run_showing_selections(seconds));
  for (size_t i = 0; i < results.size(); ++i) {
    if (std::ranges::equal(results[i], std::span(shown[i]).first(results[i].size()), {}, &Tensor::type, &Tensor::type))
      std::ranges::copy(results[i], shown[i].begin());
  }
  return shown;
}

Result<CaseRunner::Results> CaseRunner::run_showing_selections(double seconds) const {
  Graph showing = method_.graph;
  showing.outputs = traced_results(method_.graph);
  DGN_LET(const ProgramFile file, assemble_graph(std::move(showing), tracer_.target, assignment_, &tracer_.model));
  std::vector<Runner::Call> runs;
  for (const Case& own : cases_) runs.push_back({0, own.inputs});
  if (tracer_.target.accelerator) return tracer_.runner.run_all_in_helper(file, runs, seconds);
  Results results;
  for (const Runner::Call& call : runs) {
    DGN_LET(results.emplace_back(), tracer_.runner.run_here(file, 0, call.inputs));
  }
  return results;
}

// Even if this method does not use the accelerator, another may, and the vendor's library must stay out of this
// process.
Result<CaseRunner::Results> CaseRunner::run_file(const Trial& trial, double seconds) const {
  if (trial.results.contains(&method_)) return trial.results.at(&method_);
  if (tracer_.target.accelerator) return tracer_.runner.run_all_in_helper(trial.file, calls(), seconds);
  DGN_LET(const auto session, tracer_.runner.load_here(trial.file));
  Results results;
  for (const Case& own : cases_) {
    DGN_LET(results.emplace_back(), run_on(*session, own.call));
  }
  return results;
}

}  // namespace dragonet
