#include "compiler/check/checker.h"

#include <cmath>

#include "compiler/check/causes.h"
#include "compiler/check/graph_check.h"
#include "compiler/check/layer_check.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/choices.h"

namespace dragonet {
namespace {

// Rounds decibels down. Their fraction depends on PyTorch's rounding, and would make the file's bytes depend on it too.
Tree whole(double decibels) {
  return std::isfinite(decibels) ? Tree(static_cast<int64_t>(std::floor(decibels))) : Tree();
}

double least(const std::vector<double>& decibels) { return decibels.empty() ? kInfinity : std::ranges::min(decibels); }

bool has_choices(const Graph& graph) { return traced_results(graph).size() > graph.outputs.size(); }

std::string describe_untried(const Graph& graph, std::span<const int> nodes) {
  constexpr size_t kMostNamed = 3;
  if (nodes.empty()) return "";
  const auto name = [&](int index) { return describe(graph.nodes[index]); };
  return cat(" ", nodes.size(),
             " could not be tried alone: ", join(nodes.first(std::min(nodes.size(), kMostNamed)), ", ", name),
             nodes.size() > kMostNamed ? " and others." : ".");
}

}  // namespace

Error Checker::too_sensitive(double decibels) const {
  return fail(
      ErrorCode::kUnsupported, "in ", target_.precision.name(), ", ", tracer_.model.signatures[method_.signature].name,
      " differs from ", method_.recipe.checked_against, " on the example inputs (", describe_decibels(decibels),
      "), and no one operator is at fault: the model magnifies rounding errors. ",
      R"(`dragonet compare` shows where; keep those modules in fp32 with precision_overrides={"name": "fp32"}, )",
      "or pass check=False");
}

double Checker::needed_decibels() const {
  // A limit of 0 or less comes from ties. It does not apply to an accelerator, since this check accounts for ties
  // itself.
  const double most = method_.recipe.most_decibels > 0 ? method_.recipe.most_decibels : kInfinity;
  return std::min({kAcceleratorDecibels, pytorch_decibels(method_.graph), most});
}

Result<Checker::Report> Checker::check(const Trial& trial, CheckLevel level) const {
  // The bodies of a branch or a loop are placed separately, and may be on the accelerator.
  const bool on_cpu = std::ranges::count(assignment_.accelerated, true) == 0 &&
                      !(target_.accelerator && std::ranges::any_of(method_.graph.nodes, is_control));
  if (on_cpu && !method_.graph.is_quantized()) return check_on_cpu(trial);
  const std::optional<double> seconds = case_runner_.seconds_if_whole(level);
  if (!seconds || trial.too_large) return check_partially(trial, case_runner_.seconds_to_run());
  return method_.graph.is_quantized() ? check_quantized(trial, *seconds) : check_whole(trial, *seconds);
}

Result<Checker::Report> Checker::check_on_cpu(const Trial& trial) const {
  DGN_LET(const Results results, case_runner_.run(trial, kQuickSeconds));
  if (!grader_.selects()) {
    DGN_TRY(expect_pytorch_results(tracer_, results[0]));
    return schema::Check{"full"};
  }
  DGN_TRY(check_graph_in_fp32(tracer_));
  DGN_LET(const Results exact, grader_.expected_beside(results));
  for (size_t i = 0; i < exact[0].size(); ++i)
    DGN_TRY(expect_agreement(tracer_, exact[0][i], results[0][i], "compiled result"));
  return schema::Check{"full"};
}

// A quantized method is expected to be as inaccurate as its simulation. Only a clearly worse result is a fault.
Result<Checker::Report> Checker::check_quantized(const Trial& trial, double seconds) const {
  const Result<Results> results = case_runner_.run(trial, seconds);
  if (!results.ok() && !blames_a_node(results.error())) return results.error();
  schema::Check record{"full"};
  if (results.ok()) {
    const bool follows_ties = target_.accelerator && has_choices(method_.graph) && !grader_.selects();
    DGN_LET(const Results exact,
            follows_ties ? grader_.expected_at_ties(assignment_, seconds) : grader_.expected_beside(*results));
    DGN_LET(const Results simulated, grader_.simulate(roundings_of(method_.graph, assignment_.accelerated), exact));
    const Grades real = grader_.grade(exact, *results);
    const Grades predicted = grader_.grade(exact, simulated);
    record.sqnr_db = whole(least(real.by_part));
    record.predicted_db = whole(least(predicted.by_part));
    const auto keeps_up = [](const std::vector<double>& own, const std::vector<double>& other, double slack) {
      return least(own) >= std::min(kIntegerDecibels, least(other) - slack);
    };
    // A part has fewer elements, so its SQNR varies more by chance, and it gets more slack.
    if (keeps_up(real.whole, predicted.whole, kSimulationSlack / 2) &&
        keeps_up(real.by_part, predicted.by_part, kSimulationSlack))
      return record;
  }
  DGN_LET(Diagnosis miscomputed, find_miscomputed(tracer_, cases_, assignment_));
  if (!miscomputed.empty()) return miscomputed;
  return results.ok() ? Result<Report>(record) : results.error();
}

Result<Checker::Report> Checker::check_whole(const Trial& trial, double seconds) const {
  const double needed = needed_decibels();
  const Result<Results> results = case_runner_.run(trial, seconds);
  if (!results.ok() && !blames_a_node(results.error())) return results.error();
  Grades grades{{-kInfinity}, {-kInfinity}};
  if (results.ok()) {
    DGN_LET(const Results exact, grader_.expected_beside(*results));
    grades = grader_.grade(exact, *results);
  }
  if (least(grades.by_part) < needed || grader_.selects()) DGN_TRY(check_graph_in_fp32(tracer_));
  if (least(grades.by_part) < needed && results.ok() && has_choices(method_.graph) && !grader_.selects()) {
    DGN_LET(const Results at_ties, grader_.expected_at_ties(assignment_, seconds));
    const Grades plain = std::exchange(grades, grader_.grade(at_ties, *results));
    if (least(grades.by_part) >= needed && has_fallback_) {
      Diagnosis sources = find_cheap_sources(method_.graph, grader_.jumps_in_real_results(plain), needed, assignment_);
      if (!sources.empty()) return sources;
    }
  }
  // Other inputs will be a few decibels worse, so a thin margin justifies the slower, precise formulas.
  constexpr double kThinMargin = 5;
  const auto may_gain = [&](const Node& node) {
    return !node.safeguards.precise && target_.accelerator->fp16_form(method_.graph, node).has_precise_form;
  };
  if (results.ok() && least(grades.whole) < needed + kThinMargin && !target_.is_fp32() &&
      std::ranges::any_of(method_.graph.nodes, may_gain))
    return Diagnosis{.needs_precise_forms = true};
  schema::Check record{"full", whole(least(grades.by_part))};
  if (least(grades.by_part) >= needed) return record;

  DGN_LET(Diagnosis miscomputed, find_miscomputed(tracer_, cases_, assignment_));
  if (!miscomputed.empty()) return miscomputed;
  if (!results.ok()) return results.error();
  Diagnosis sources = find_cheap_sources(method_.graph, grades, needed, assignment_);
  if (!sources.empty() && has_fallback_) return sources;
  // An inaccurate quiet part, such as a spectrum's floor, is only a warning. A result that is wrong as a whole is an
  // error.
  return least(grades.whole) >= kWrongDecibels ? Result<Report>(record) : too_sensitive(least(grades.whole));
}

// The partial check answers two questions, each quickly: is fp16 accurate enough for the model, and does the
// accelerator compute each node correctly?
Result<Checker::Report> Checker::check_partially(const Trial& trial, double seconds) const {
  const Graph& graph = method_.graph;
  if (!trial.loads && !trial.too_large) DGN_TRY(runner_.run_in_helper(trial.file, Runner::kLoadOnly, {}, 0));
  // The loss from quantization is measured over the whole calibration set, and reported separately.
  const bool in_floats = !graph.is_quantized() && !target_.is_fp32();
  double decibels = kInfinity;
  if (in_floats) {
    DGN_LET(const Results exact, has_choices(graph) ? grader_.simulate({}, grader_.expected()) : grader_.expected());
    DGN_LET(const Results simulated, grader_.simulate(roundings_of(graph, assignment_.accelerated), exact));
    decibels = least(grader_.grade(exact, simulated).whole);
  }
  const bool is_inaccurate = decibels < needed_decibels();
  if (!graph.is_quantized() && (is_inaccurate || !in_floats || has_choices(graph)))
    DGN_TRY(check_graph_in_fp32(tracer_));
  if (is_inaccurate) {
    DGN_LET(Diagnosis beyond, find_out_of_range(tracer_, cases_, assignment_));
    if (!beyond.empty()) return beyond;
    if (decibels < kWrongDecibels) return too_sensitive(decibels);
  }
  // A stage's second case is the first that reads its caches.
  const bool reads_caches = method_.recipe.is_stage() && cases_.size() > 1;
  const Case& telling = reads_caches ? cases_[1] : (graph.is_quantized() ? cases_.front() : cases_.back());
  DGN_LET(const LayersChecked layers, check_layers(tracer_, telling.inputs, kQuickSeconds / 2, assignment_));
  if (!layers.diagnosis.empty()) return layers.diagnosis;
  return schema::Check{
      "partial",
      {},
      cat("The whole program on the accelerator, which takes about ", std::lround(seconds),
          " s to emulate; check=\"full\" runs it. It ", trial.too_large ? "compiles" : "loads", "; ",
          in_floats ? "with fp16 simulated on the CPU" : "in fp32", " it agrees with PyTorch",
          std::isfinite(decibels) ? cat(" to ", describe_decibels(decibels)) : "", "; and of its ",
          std::ranges::count(assignment_.accelerated, true), " accelerated operators, ", layers.at_full_size,
          " (one of each kind and shape) were emulated alone, and ", layers.cropped,
          " others were emulated on a crop of a few rows or pixels.", describe_untried(graph, layers.untried))};
}

}  // namespace dragonet
