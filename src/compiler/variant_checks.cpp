#include "compiler/variant_checks.h"

#include <algorithm>

#include "compiler/check/graph_check.h"
#include "compiler/check/probe_maker.h"

namespace dragonet {

std::string VariantChecks::why_unchecked(int method) const {
  return options_.check == CheckLevel::kNone ? "it was compiled with check=False" : model_.methods[method].unchecked;
}

Status VariantChecks::choose_cases(int index, quantize::Quantizer& quantizer) {
  const Method& method = model_.methods[index];
  const Tracer tracer = tracer_of(index);
  cases_.resize(method_count());
  std::vector<Case>& cases = cases_[index];
  std::vector<Tensors> calibrated;
  if (quantizer.measures() && !method.recipe.is_stage()) {
    DGN_LET(calibrated, quantizer.inputs_to_check(index));
  }
  if (!why_unchecked(index).empty()) return {};
  DGN_TRY(progress_(cat("Checking ", target_.name), 0));
  if (method.recipe.is_stage()) {
    DGN_LET(cases, stage_cases(tracer));
    return {};
  }
  if (quantizer.measures()) DGN_TRY(check_unquantized(tracer));
  // A quantized graph is accurate only on inputs like the calibration set's, and is compared with the same graph in
  // fp32.
  const bool is_quantized = method.graph.is_quantized();
  DGN_LET(cases, is_quantized ? traced_cases(tracer, calibrated) : std::vector{example_case(tracer)});
  if (!target_.accelerator || (cases.size() > 1 && method.states_written.empty())) return {};
  DGN_LET(Case following, following_case(tracer, cases.back(), !is_quantized));
  // A plain repeat can only reveal what the first call left in memory, which is worth little time.
  constexpr double kMostSecondsToRepeat = 1;
  const bool is_new = following.call.continues;
  if (is_new || case_runner(index).seconds_if_whole(CheckLevel::kFull) <= kMostSecondsToRepeat)
    cases.push_back(std::move(following));
  return {};
}

std::vector<bool> VariantChecks::run_ahead(Trial& trial, std::span<const int> probed) const {
  std::vector<const Method*> methods;
  std::vector<Runner::Call> calls;
  double seconds = 0;
  for (int i = 0; i < method_count(); ++i) {
    const std::optional<double> own = case_runner(i).seconds_if_whole(options_.check);
    if (!own || !why_unchecked(i).empty()) continue;
    for (Runner::Call& call : case_runner(i).calls()) {
      methods.push_back(&model_.methods[i]);
      calls.push_back(std::move(call));
    }
    seconds += *own;
  }
  for (const int plan : probed) calls.push_back({.method = 0, .probe = plan});
  const auto outputs = runner_.run_all_in_helper(trial.file, calls, seconds);
  trial.loads = outputs.ok();
  for (size_t i = 0; i < methods.size() && trial.loads; ++i) trial.results[methods[i]].push_back((*outputs)[i]);
  std::vector<bool> passed(probed.size());
  for (size_t i = 0; i < passed.size() && trial.loads; ++i)
    passed[i] = (*outputs)[methods.size() + i][0].view().get(0) != 0;
  return passed;
}

bool VariantChecks::is_quick_to_emulate(int method) const {
  constexpr double kMostSeconds = 0.25;
  return why_unchecked(method).empty() &&
         case_runner(method).seconds_if_whole(options_.check).value_or(kInfinity) <= kMostSeconds;
}

Result<std::map<int, int>> VariantChecks::add_probes(schema::Variant& variant, bool quick) const {
  std::map<int, int> plans;
  const std::vector<bool> chosen = methods_to_probe(model_, placement_);
  for (int i = 0; i < method_count(); ++i) {
    if (!chosen[i] || is_quick_to_emulate(i) != quick) continue;
    DGN_LET(variant.plans[i].probe, make_probe(tracer_of(i), placement_[i], variant.plans[i]));
    if (variant.plans[i].probe.steps > 0) plans[i] = share_probe(variant, i);
  }
  return plans;
}

void VariantChecks::try_with_probes(Trial& trial, const std::map<int, int>& plans, schema::Variant& variant) const {
  std::vector<int> probed;
  for (const auto& [method, plan] : plans) probed.push_back(plan);
  const std::vector<bool> passed = run_ahead(trial, probed);
  for (size_t i = 0; const auto& [method, plan] : plans) {
    if (passed[i++]) continue;
    variant.plans[method].probe = {};
    share_probe(variant, method);
  }
}

int64_t VariantChecks::most_stand_in_bytes() const {
  int64_t graphs = 1;
  for (const Method& method : model_.methods)
    graphs = std::max<int64_t>(graphs, std::ranges::count(model_.methods, method.signature, &Method::signature));
  const BackendCompiler& compiler = target_.first_choice();
  return std::min(compiler.most_stand_in_bytes(), compiler.weight_limits().compiled_bytes / graphs);
}

}  // namespace dragonet
