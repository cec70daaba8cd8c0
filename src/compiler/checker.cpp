#include "compiler/checker.h"

#include <cmath>
#include <limits>

#include "compiler/accuracy.h"
#include "compiler/trace.h"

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

}  // namespace

Status Checker::expect_pytorchs(const Tensors& outputs) const {
  // An output that is zero in theory holds nothing but rounding errors, which differ from PyTorch's.
  constexpr double kNegligibleError = 1e-5;
  const double needed = pytorchs_decibels(method_.graph);
  for (size_t i = 0; i < method_.expected.size(); ++i) {
    const Agreement agreement = compare(method_.expected[i].view(), outputs[i].view());
    if (agreement.decibels >= needed || agreement.largest_error <= kNegligibleError) continue;
    return fail(ErrorCode::kInternal, "the output '", signature_.outputs[i].name, "' of ", signature_.name,
                " differs from PyTorch's on the example inputs, even on the CPU (",
                describe_decibels(agreement.decibels), ", where ", needed,
                " are needed). If the model is random or magnifies rounding errors, pass ",
                "check=False; otherwise please report this fault of Dragonet's");
  }
  return {};
}

Status Checker::trace_example(const std::function<void(ValueId, const Tensor&)>& visit) const {
  Tensors inputs = method_.example;
  for (const int state : method_.states_read) inputs.push_back(model_.states[state].initial);
  DGN_LET(const Tensors outputs, trace(model_, method_.graph, inputs, target_, runner_, visit));
  return expect_pytorchs(outputs);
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

Result<std::optional<schema::Check>> Checker::check(const Bytes& file, CheckLevel level, Assignment& assignment) const {
  if (std::ranges::count(assignment.accelerated, true) == 0) {
    // Another method may still use the accelerator, whose library stays out of this process.
    DGN_LET(const Tensors outputs, target_.accelerator
                                       ? runner_.run_in_helper(file, method_.signature, method_.example, kQuickSeconds)
                                       : runner_.run_here(file, method_.signature, method_.example));
    DGN_TRY(expect_pytorchs(outputs));
    return schema::Check{"full"};
  }
  double seconds = 0;
  for (size_t i = 0; i < method_.graph.nodes.size(); ++i) {
    if (assignment.accelerated[i])
      seconds += target_.accelerator->seconds_to_run(method_.graph, method_.graph.nodes[i]);
  }
  return level == CheckLevel::kFull || seconds <= kQuickSeconds ? check_whole(file, seconds, assignment)
                                                                : check_sample(file, seconds, assignment);
}

Result<std::optional<schema::Check>> Checker::check_whole(const Bytes& file, double seconds,
                                                          Assignment& assignment) const {
  const Result<Tensors> outputs = runner_.run_in_helper(file, method_.signature, method_.example, seconds);
  if (!outputs.ok() && outputs.error().code != ErrorCode::kBackend) return outputs.error();
  double decibels = (outputs.ok() ? 1 : -1) * std::numeric_limits<double>::infinity();
  for (size_t i = 0; outputs.ok() && i < outputs->size(); ++i) {
    decibels = std::min(decibels, compare(method_.expected[i].view(), (*outputs)[i].view()).decibels);
  }
  schema::Check record{"full"};
  // Whole decibels: the fraction would follow PyTorch's rounding, and the file's bytes with it.
  if (std::isfinite(decibels)) record.sqnr_db = static_cast<int64_t>(std::floor(decibels));
  const double reachable = pytorchs_decibels(method_.graph);
  if (decibels >= std::min(kAcceleratorDecibels, reachable)) return record;

  FaultFinder::Values values;
  DGN_TRY(trace_example([&](ValueId id, const Tensor& value) { values[id] = value; }));
  DGN_LET(const bool changed, reroute(assignment, &values));
  if (changed) return std::nullopt;
  if (!outputs.ok()) return outputs.error();
  if (decibels >= kWrongDecibels) return record;
  return fail(
      ErrorCode::kUnsupported, "in ", target_.precision, ", ", signature_.name,
      " differs from PyTorch on the example inputs (", describe_decibels(decibels),
      "), and no one operator is at fault: the model magnifies rounding errors. ",
      "Keep its sensitive modules in fp32 with precision_overrides={\"module.*\": \"fp32\"}, or pass check=False");
}

// One node of each kind and shape, cheapest first, while time lasts; before them, those whose values fp16 may not hold.
NodeIds Checker::choose_sample(const Assignment& assignment, const std::vector<bool>& suspect_values) const {
  const Graph& graph = method_.graph;
  struct Candidate {
    bool ordinary;
    double seconds;
    int node;
    auto operator<=>(const Candidate&) const = default;
  };
  std::vector<Candidate> candidates;
  std::set<std::string> seen;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (!assignment.accelerated[index]) continue;
    const Node& node = graph.nodes[index];
    const auto is_suspect = [&](ValueId id) { return suspect_values[id]; };
    const bool suspect = std::ranges::any_of(node.inputs, is_suspect) || std::ranges::any_of(node.outputs, is_suspect);
    if (seen.insert(signature(graph, node)).second || suspect) {
      candidates.push_back({!suspect, target_.accelerator->seconds_to_run(graph, node), index});
    }
  }
  std::ranges::sort(candidates);
  NodeIds sample;
  double left = kQuickSeconds / 2;
  for (const Candidate& candidate : candidates) {
    if (candidate.ordinary && candidate.seconds > left) break;
    if (candidate.ordinary) left -= candidate.seconds;
    sample.push_back(candidate.node);
  }
  return sample;
}

Result<std::optional<schema::Check>> Checker::check_sample(const Bytes& file, double seconds,
                                                           Assignment& assignment) const {
  const Graph& graph = method_.graph;
  if (const auto loaded = runner_.run_in_helper(file, Runner::kLoadOnly, {}, 0); !loaded.ok()) return loaded.error();
  // Two traces cost less than holding every value of a large model.
  std::vector<bool> suspect(graph.values.size());
  const std::vector<bool> masks = tolerates_saturation(graph);
  DGN_TRY(trace_example([&](ValueId id, const Tensor& value) {
    suspect[id] = !masks[id] && outside_half_range(value.view()).has_value();
  }));
  const NodeIds sample = choose_sample(assignment, suspect);
  FaultFinder::Values values;
  for (const int index : sample) {
    for (const ValueId id : graph.nodes[index].inputs) values[id];
    for (const ValueId id : graph.nodes[index].outputs) values[id];
  }
  DGN_TRY(trace_example([&](ValueId id, const Tensor& value) {
    if (values.contains(id)) values[id] = value;
  }));

  DGN_LET(const bool changed, FaultFinder(graph, target_, runner_, &values).search_each(sample, assignment));
  if (changed) return std::nullopt;
  return schema::Check{
      "partial",
      {},
      cat("The whole program on the accelerator, which takes about ", std::lround(seconds),
          " s to emulate; check=\"full\" runs it. It loads, its graph agrees with PyTorch on the CPU, and ",
          sample.size(), " of its ", std::ranges::count(assignment.accelerated, true),
          " accelerated operators (one of each kind and shape, as far as time allowed) were emulated alone.")};
}

}  // namespace dragonet
