#include "compiler/check/checker.h"

#include <cmath>

#include "compiler/assemble/assembler.h"
#include "compiler/check/layer_check.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/choices.h"
#include "compiler/trial/tally.h"
#include "ops/quantized.h"

namespace dragonet {
namespace {

constexpr double kQuickSeconds = 10;

// PyTorch's own result is only as good as the narrowest float in the model.
double pytorchs_decibels(const Graph& graph) {
  double decibels = 50;  // fp32 gives over 100, unless the model magnifies rounding errors.
  for (const Value& value : graph.values) {
    if (value.type.dtype == DType::kFloat16) decibels = std::min(decibels, kAcceleratorDecibels);
    if (value.type.dtype == DType::kBFloat16) decibels = std::min(decibels, 15.0);
  }
  return decibels;
}

// The fraction would follow PyTorch's rounding, and the file's bytes with it.
Tree whole(double decibels) {
  return std::isfinite(decibels) ? Tree(static_cast<int64_t>(std::floor(decibels))) : Tree();
}

double least(const std::vector<double>& decibels) { return decibels.empty() ? kInfinity : std::ranges::min(decibels); }

double worst_decibels(const Tensors& expected, const Tensors& actual) {
  double decibels = kInfinity;
  for (size_t i = 0; i < expected.size(); ++i)
    decibels = std::min(decibels, compare(expected[i].view(), actual[i].view()).decibels);
  return decibels;
}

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

Status Checker::expect_pytorchs(const Tensors& results) const {
  // An output that is zero in theory holds nothing but rounding errors, which differ from PyTorch's.
  constexpr double kNegligibleError = 1e-5;
  const double needed = pytorchs_decibels(method_.graph);
  const Tensors expected = example_case(tracer_).expected;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Agreement agreement = compare(expected[i].view(), results[i].view());
    if (agreement.decibels >= needed || agreement.largest_error <= kNegligibleError) continue;
    const size_t named = method_.output_count();
    const std::string subject = i < named
                                    ? cat("output '", signature_.outputs[i].name)
                                    : cat("state '", tracer_.model.states[method_.states_written[i - named]].name);
    return fail(ErrorCode::kInternal, "the ", subject, "' of ", signature_.name,
                " differs from PyTorch's on the example inputs, even on the CPU (",
                describe_decibels(agreement.decibels), ", where ", needed,
                " are needed). If the model magnifies rounding errors, pass ",
                "check=False; otherwise please report this fault of Dragonet's");
  }
  return {};
}

Status Checker::check_graph() const {
  Roundings given;
  for (const Node& node : method_.graph.nodes)
    given.push_back({node.op.as<ops::FakeQuantize>() != nullptr ? std::make_shared<Quantization>() : nullptr});
  const Case example = example_case(tracer_);
  DGN_LET(const Tensors results, tracer_.run(example.inputs, {}, given));
  if (std::ranges::any_of(given, [](const Rounding& rounding) { return rounding.integers != nullptr; })) {
    // One value that rounds the other way changes later ones, until the two differ as much as rounding itself makes
    // them.
    DGN_LET(const Tensors unrounded, tracer_.run(example.inputs));
    const double needed = std::max(worst_decibels(example.expected, unrounded) - kSimulationSlack, 0.0);
    if (worst_decibels(example.expected, results) >= needed) return {};
  }
  return expect_pytorchs(results);
}

Checker::Grades Checker::grade(const Results& expected, const Results& actual) const {
  Grades grades;
  Tally tally(method_.graph);
  for (size_t i = 0; i < cases_.size(); ++i) {
    const size_t count = cases_[i].expected.size();
    grades.whole.resize(std::max(grades.whole.size(), count), kInfinity);
    for (size_t k = 0; k < count; ++k)
      grades.whole[k] = std::min(grades.whole[k], compare(expected[i][k].view(), actual[i][k].view()).decibels);
    // A case that only repeats the first would make few numbers seem many.
    const bool repeats = i > 0 && !expected[i].empty() && expected[i][0].bytes.data() == expected[0][0].bytes.data();
    if (!repeats) tally.add({expected[i].begin(), expected[i].begin() + static_cast<int64_t>(count)}, actual[i]);
  }
  // PyTorch's own result in 16 bits is no measure of small parts, and a stage's results have no parts that anyone
  // reads.
  const bool has_parts = pytorchs_decibels(method_.graph) > kAcceleratorDecibels && !method_.recipe.is_stage();
  for (size_t k = 0; k < grades.whole.size(); ++k)
    grades.by_part.push_back(std::min(grades.whole[k], has_parts ? decibels_of(tally.ratio(k)) : kInfinity));
  return grades;
}

Checker::Results Checker::expected() const {
  Results results;
  for (const Case& own : cases_) results.push_back(own.expected);
  return results;
}

// The exact results, given the choices that the accelerator makes wherever those differ only at ties.
Result<Checker::Results> Checker::expected_at_ties(const Assignment& assignment, double seconds) const {
  const Graph& graph = method_.graph;
  Graph showing = graph;
  showing.outputs.clear();
  for (const Node& node : graph.nodes) {
    if (is_choice(graph, node)) showing.outputs.push_back(node.outputs[0]);
  }
  showing.outputs.insert(showing.outputs.end(), graph.outputs.begin(), graph.outputs.end());
  DGN_LET(const ProgramFile file, assemble_graph(showing, target_, assignment, &tracer_.model));
  std::vector<Runner::Call> runs;
  std::vector<Tracer::Call> traces;
  for (const Case& own : cases_) {
    runs.push_back({0, own.inputs});
    traces.push_back({own.inputs});
  }
  DGN_LET(const Results chosen, runner_.run_all_in_helper(file, runs, seconds));
  size_t next = 0;
  return tracer_.run_together(traces, [&](const Node* node, std::span<Tensors> values) {
    if (node == nullptr || !is_choice(graph, *node)) return Status();
    for (size_t i = 0; i < values.size(); ++i) {
      Tensor& exact = values[i][node->outputs[0]];
      if (differs_only_at_ties(node->op, values[i][node->inputs[0]], exact, chosen[i][next],
                               graph.is_quantized() ? kIntegerTie : kFloatTie))
        exact = chosen[i][next];
    }
    ++next;
    return Status();
  });
}

// If `expected` are traced results, their choices are repeated.
Result<Checker::Results> Checker::simulate(const Roundings& roundings, const Results& expected) const {
  std::vector<Tracer::Call> calls;
  for (size_t i = 0; i < cases_.size(); ++i)
    calls.push_back(
        {cases_[i].inputs, &roundings, expected[i].size() > method_.graph.outputs.size() ? &expected[i] : nullptr});
  return tracer_.run_together(calls, {});
}

Result<bool> Checker::refuse_out_of_range(Assignment& assignment) const {
  const Graph& graph = method_.graph;
  const std::vector<bool> masks = tolerates_saturation(graph);
  std::vector<std::string> reasons(graph.values.size());
  for (const Case& own : cases_) {
    DGN_TRY(tracer_.run(own.inputs, [&](ValueId id, const Tensor& value) {
      if (!masks[id]) reasons[id] = outside_half_range(value.view()).value_or(reasons[id]);
    }));
  }
  bool changed = false;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    for (const ValueIds* ids : {&graph.nodes[index].inputs, &graph.nodes[index].outputs}) {
      for (const ValueId id : *ids) {
        if (!assignment.accelerated[index] || reasons[id].empty()) continue;
        assignment.refuse(index, reasons[id]);
        changed = true;
      }
    }
  }
  return changed;
}

bool Checker::refuse_cheap_sources(const Grades& grades, Assignment& assignment) const {
  const Graph& graph = method_.graph;
  const double needed = std::min(kAcceleratorDecibels, pytorchs_decibels(graph));
  std::vector<bool> is_source(graph.values.size());
  for (size_t i = 0; i < grades.by_part.size(); ++i) {
    if (grades.by_part[i] < needed) is_source[graph.outputs[i]] = true;
  }
  NodeIds sources;
  double work = 0;
  for (auto index = static_cast<int>(graph.nodes.size()); index-- > 0;) {
    const Node& node = graph.nodes[index];
    if (std::ranges::none_of(node.outputs, [&](ValueId id) { return is_source[id]; })) continue;
    for (const ValueId id : node.inputs) is_source[id] = true;
    if (!assignment.accelerated[index]) continue;
    sources.push_back(index);
    work += graph.work(node);
  }
  if (work > kCheapWork) return false;
  for (const int index : sources)
    assignment.refuse(index, "it leads to an output that magnifies fp16's rounding errors");
  return !sources.empty();
}

Error Checker::too_sensitive(double decibels) const {
  return fail(
      ErrorCode::kUnsupported, "in ", target_.precision.name(), ", ", signature_.name,
      " differs from PyTorch on the example inputs (", describe_decibels(decibels),
      "), and no one operator is at fault: the model magnifies rounding errors. ",
      R"(`dragonet compare` shows where; keep those modules in fp32 with precision_overrides={"name": "fp32"}, )",
      "or pass check=False");
}

Result<bool> Checker::reroute(Assignment& assignment, const FaultFinder::Values* values) const {
  const FaultFinder finder(method_.graph, target_, runner_, values);
  bool changed = false;
  for (const Partition& part : partition(method_.graph, assignment)) {
    if (!part.accelerated) continue;
    DGN_LET(const bool found, finder.search(part.nodes, assignment));
    changed |= found;
  }
  return changed;
}

Result<bool> Checker::reroute_on_cases(Assignment& assignment) const {
  for (const Case& own : cases_) {
    if (&own != cases_.data() && !own.call.continues && !method_.graph.is_quantized()) continue;
    FaultFinder::Values values;
    DGN_TRY(tracer_.run(own.inputs, [&](ValueId id, const Tensor& value) { values[id] = value; }));
    DGN_LET(const bool changed, reroute(assignment, &values));
    if (changed) return true;
  }
  return false;
}

double Checker::seconds_to_run(const Assignment& assignment) const {
  double seconds = 0;
  for (size_t i = 0; i < method_.graph.nodes.size(); ++i) {
    if (assignment.accelerated[i])
      seconds += target_.accelerator->seconds_to_run(method_.graph, method_.graph.nodes[i]);
  }
  return seconds;
}

std::optional<double> Checker::seconds_if_whole(CheckLevel level, const Assignment& assignment) const {
  const double seconds = seconds_to_run(assignment);
  if (level != CheckLevel::kFull && seconds > kQuickSeconds) return std::nullopt;
  return seconds * static_cast<double>(cases_.size());
}

std::vector<Runner::Call> Checker::calls() const {
  std::vector<Runner::Call> calls;
  for (const Case& own : cases_) calls.push_back(own.call);
  return calls;
}

// Even where this method does not use the accelerator another may, and its library stays out of this process.
Result<Checker::Results> Checker::run(const Trial& trial, double seconds) const {
  if (trial.results.contains(&method_)) return trial.results.at(&method_);
  if (target_.accelerator) return runner_.run_all_in_helper(trial.file, calls(), seconds);
  DGN_LET(const auto session, runner_.load_here(trial.file));
  Results results;
  for (const Case& own : cases_) {
    DGN_LET(results.emplace_back(), run_on(*session, own.call));
  }
  return results;
}

Checker::Verdict Checker::check(const Trial& trial, CheckLevel level, Assignment& assignment) const {
  // The parts of a branch or a loop are placed on their own.
  const bool on_cpu = std::ranges::count(assignment.accelerated, true) == 0 &&
                      !(target_.accelerator && std::ranges::any_of(method_.graph.nodes, is_control));
  if (on_cpu && !method_.graph.is_quantized()) {
    DGN_LET(const Results results, run(trial, kQuickSeconds));
    DGN_TRY(expect_pytorchs(results[0]));
    return schema::Check{"full"};
  }
  const std::optional<double> seconds = seconds_if_whole(level, assignment);
  if (!seconds || trial.too_large) return check_in_part(trial, seconds_to_run(assignment), assignment);
  return method_.graph.is_quantized() ? check_quantized(trial, *seconds, assignment)
                                      : check_whole(trial, *seconds, assignment);
}

// Integers are as wrong as the simulation says. A result that is clearly worse than that is a fault.
Checker::Verdict Checker::check_quantized(const Trial& trial, double seconds, Assignment& assignment) const {
  const Result<Results> results = run(trial, seconds);
  if (!results.ok() && !blames_a_node(results.error())) return results.error();
  schema::Check record{"full"};
  if (results.ok()) {
    const bool follows_ties = target_.accelerator && has_choices(method_.graph);
    DGN_LET(const Results exact, follows_ties ? expected_at_ties(assignment, seconds) : expected());
    DGN_LET(const Results simulated, simulate(roundings_of(method_.graph, assignment.accelerated), exact));
    const Grades real = grade(exact, *results);
    const Grades predicted = grade(exact, simulated);
    record.sqnr_db = whole(least(real.by_part));
    record.predicted_db = whole(least(predicted.by_part));
    const auto keeps_up = [](const std::vector<double>& own, const std::vector<double>& other, double slack) {
      return least(own) >= std::min(kIntegerDecibels, least(other) - slack);
    };
    // A part has fewer numbers, and so more chance in its figure.
    if (keeps_up(real.whole, predicted.whole, kSimulationSlack / 2) &&
        keeps_up(real.by_part, predicted.by_part, kSimulationSlack))
      return record;
  }
  DGN_LET(const bool changed, reroute_on_cases(assignment));
  if (changed) return std::nullopt;
  return results.ok() ? Verdict(record) : results.error();
}

// A tie in a rounding leaves a whole number one off, which is no fault. In a fraction or a remainder it is a jump.
Checker::Grades Checker::jumps_in_real_results(Grades grades) const {
  const Graph& graph = method_.graph;
  const auto orders = [](const Node& node) { return node.op.traits().decision == ops::Decision::kOrders; };
  const bool reorders = std::ranges::any_of(graph.nodes, orders);
  const std::vector<bool> is_whole = whole_values(graph);
  for (size_t i = 0; i < grades.by_part.size(); ++i) {
    if (reorders || is_whole[graph.outputs[i]]) grades.by_part[i] = kInfinity;
  }
  return grades;
}

Checker::Verdict Checker::check_whole(const Trial& trial, double seconds, Assignment& assignment) const {
  const double needed = std::min(kAcceleratorDecibels, pytorchs_decibels(method_.graph));
  const Result<Results> results = run(trial, seconds);
  if (!results.ok() && !blames_a_node(results.error())) return results.error();
  Grades grades = results.ok() ? grade(expected(), *results) : Grades{{-kInfinity}, {-kInfinity}};
  if (least(grades.by_part) < needed) {
    DGN_LET(const Tensors exact, tracer_.run(cases_[0].inputs));
    DGN_TRY(expect_pytorchs(exact));
  }
  if (least(grades.by_part) < needed && results.ok() && has_choices(method_.graph)) {
    DGN_LET(const Results at_ties, expected_at_ties(assignment, seconds));
    const Grades plain = std::exchange(grades, grade(at_ties, *results));
    if (least(grades.by_part) >= needed && refuse_cheap_sources(jumps_in_real_results(plain), assignment))
      return std::nullopt;
  }
  // Other inputs will be some decibels worse, so a thin margin is worth slower functions.
  constexpr double kThinMargin = 5;
  const auto may_gain = [&](const Node& node) {
    return !node.safeguards.precise && target_.accelerator->half_form(method_.graph, node).has_precise_form;
  };
  if (results.ok() && least(grades.whole) < needed + kThinMargin && !target_.is_single() &&
      std::ranges::any_of(method_.graph.nodes, may_gain)) {
    assignment.is_precise = true;
    return std::nullopt;
  }
  schema::Check record{"full", whole(least(grades.by_part))};
  if (least(grades.by_part) >= needed) return record;

  DGN_LET(const bool changed, reroute_on_cases(assignment));
  if (changed) return std::nullopt;
  if (!results.ok()) return results.error();
  if (refuse_cheap_sources(grades, assignment)) return std::nullopt;
  // A faint part, such as a spectrum's floor, is a warning. Only a result that is wrong as a whole is an error.
  return least(grades.whole) >= kWrongDecibels ? Verdict(record) : too_sensitive(least(grades.whole));
}

// Two questions, each quick to answer: is fp16 good enough for the model, and does the accelerator compute fp16?
Checker::Verdict Checker::check_in_part(const Trial& trial, double seconds, Assignment& assignment) const {
  const Graph& graph = method_.graph;
  if (!trial.loads && !trial.too_large) DGN_TRY(runner_.run_in_helper(trial.file, Runner::kLoadOnly, {}, 0));
  // What integers cost is measured over the whole calibration, and reported apart.
  const bool in_floats = !graph.is_quantized() && !target_.is_single();
  double decibels = kInfinity;
  if (in_floats) {
    DGN_LET(const Results exact, has_choices(graph) ? simulate({}, expected()) : expected());
    DGN_LET(const Results simulated, simulate(roundings_of(graph, assignment.accelerated), exact));
    decibels = least(grade(exact, simulated).whole);
  }
  const bool is_inaccurate = decibels < std::min(kAcceleratorDecibels, pytorchs_decibels(graph));
  if (!graph.is_quantized() && (is_inaccurate || !in_floats || has_choices(graph))) {
    DGN_LET(const Tensors exact, tracer_.run(cases_[0].inputs));
    DGN_TRY(expect_pytorchs(exact));
  }
  if (is_inaccurate) {
    DGN_LET(const bool moved, refuse_out_of_range(assignment));
    if (moved) return std::nullopt;
    if (decibels < kWrongDecibels) return too_sensitive(decibels);
  }
  const Case& telling = graph.is_quantized() ? cases_.front() : cases_.back();
  DGN_LET(const LayersChecked layers, check_layers(tracer_, telling.inputs, kQuickSeconds / 2, assignment));
  if (layers.moved_any) return std::nullopt;
  return schema::Check{
      "partial",
      {},
      cat("The whole program on the accelerator, which takes about ", std::lround(seconds),
          " s to emulate; check=\"full\" runs it. It ", trial.too_large ? "compiles" : "loads", "; ",
          in_floats ? "with fp16's rounding imitated on the CPU" : "in fp32", " it agrees with PyTorch",
          std::isfinite(decibels) ? cat(" to ", describe_decibels(decibels)) : "", "; and of its ",
          std::ranges::count(assignment.accelerated, true), " accelerated operators, ", layers.at_full_size,
          " (one of each kind and shape) were emulated alone, and ", layers.cropped,
          " others that compute on a few rows or pixels.", describe_untried(graph, layers.untried))};
}

}  // namespace dragonet
