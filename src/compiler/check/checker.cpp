#include "compiler/check/checker.h"

#include <cmath>

#include "compiler/graph/layers.h"
#include "compiler/quantize/measure.h"
#include "compiler/trial/accuracy.h"
#include "ops/movement.h"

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

// One block of the NPU's.
constexpr int64_t kSampledChannels = 32;

// A copy in which each large layer computes only its first channels, into a new output. It is for trying nodes alone:
// what goes wrong in a layer mostly comes from its window and its input, which stay as they are.
Result<Graph> with_slim_layers(Graph graph) {
  constexpr double kLargeWork = 5e7;
  for (Node& node : graph.nodes) {
    const bool grouped = is_layer(node.op) && node.op.name() != "linear" &&
                         graph.type(node.inputs[0]).shape[1] != graph.type(node.inputs[1]).shape[1];
    if (!is_layer(node.op) || grouped || graph.work(node) < kLargeWork || graph.is_dynamic(node)) continue;
    ValueIds inputs = node.inputs;
    const auto is_sliceable = [&](ValueId id) {
      return graph.is_constant(id) && graph.type(id).shape[0] > kSampledChannels;
    };
    if (!std::ranges::all_of(std::span(inputs).subspan(1), is_sliceable)) continue;
    for (ValueId& id : std::span(inputs).subspan(1)) {
      DGN_LET(const Tensor rows, transformed(graph.constant(id), ops::Slice{0, 0, kSampledChannels}));
      id = graph.add_constant(rows);
    }
    std::shared_ptr<Quantization> rounding =
        node.quantization ? std::make_shared<Quantization>(*node.quantization) : nullptr;
    if (rounding && rounding->weight)
      rounding->weight = std::make_shared<QuantizedWeight>(rounding->weight->first_rows(kSampledChannels));
    DGN_LET(node, graph.make_node(node.op, inputs, node.origin));
    node.quantization = rounding;
    graph.outputs.push_back(node.outputs[0]);
  }
  return graph;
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

Status Checker::trace_exactly(const Tracer::Visit& visit) const {
  DGN_LET(const Tensors outputs, tracer_.run(visit));
  return expect_pytorchs(outputs);
}

Status Checker::check_graph() const {
  Roundings given;
  for (const Node& node : method_.graph.nodes)
    given.push_back({node.op.name() == "fake_quantize" ? std::make_shared<Quantization>() : nullptr});
  DGN_LET(const Tensors outputs, tracer_.run({}, given));
  if (std::ranges::any_of(given, [](const Rounding& rounding) { return rounding.integers != nullptr; })) {
    // One value that rounds the other way changes later ones, until the two differ as much as rounding itself makes
    // them.
    DGN_LET(const Tensors unrounded, tracer_.run({}));
    if (worst_decibels(outputs) >= std::max(worst_decibels(unrounded) - kSimulationSlack, 0.0)) return {};
  }
  return expect_pytorchs(outputs);
}

double Checker::worst_decibels(const Tensors& outputs) const {
  double decibels = kInfinity;
  for (size_t i = 0; i < method_.expected.size(); ++i) {
    decibels = std::min(decibels, compare(method_.expected[i].view(), outputs[i].view()).decibels);
  }
  return decibels;
}

Result<bool> Checker::refuse_out_of_range(Assignment& assignment) const {
  const Graph& graph = method_.graph;
  const std::vector<bool> masks = tolerates_saturation(graph);
  std::vector<std::string> reasons(graph.values.size());
  DGN_TRY(trace_exactly([&](ValueId id, const Tensor& value) {
    if (!masks[id]) reasons[id] = outside_half_range(value.view()).value_or("");
  }));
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

bool Checker::refuse_cheap_sources(const Tensors& outputs, Assignment& assignment) const {
  // About a millisecond of a phone's CPU.
  constexpr double kCheapWork = 2e7;
  const Graph& graph = method_.graph;
  const double needed = std::min(kAcceleratorDecibels, pytorchs_decibels(graph));
  std::vector<bool> is_source(graph.values.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (compare(method_.expected[i].view(), outputs[i].view()).decibels < needed) is_source[graph.outputs[i]] = true;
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
  return level == CheckLevel::kFull || seconds <= kQuickSeconds ? std::optional(seconds) : std::nullopt;
}

// Even where this method does not use the accelerator another may, and its library stays out of this process.
Result<Tensors> Checker::run(const Trial& trial, double seconds) const {
  if (trial.outputs.contains(&method_)) return trial.outputs.at(&method_);
  return target_.accelerator ? runner_.run_in_helper(trial.file, method_.signature, method_.example, seconds)
                             : runner_.run_here(trial.file, method_.signature, method_.example);
}

Checker::Verdict Checker::check(const Trial& trial, CheckLevel level, Assignment& assignment) const {
  const bool on_cpu = std::ranges::count(assignment.accelerated, true) == 0;
  if (on_cpu && !method_.graph.is_quantized()) {
    DGN_LET(const Tensors outputs, run(trial, kQuickSeconds));
    DGN_TRY(expect_pytorchs(outputs));
    return schema::Check{"full"};
  }
  const std::optional<double> seconds = seconds_if_whole(level, assignment);
  if (!seconds || trial.too_large) return check_sample(trial, seconds_to_run(assignment), assignment);
  return method_.graph.is_quantized() ? check_quantized(trial, *seconds, assignment)
                                      : check_whole(trial, *seconds, assignment);
}

// Integers are as wrong as the simulation says. A result that is clearly worse than that is a fault.
Checker::Verdict Checker::check_quantized(const Trial& trial, double seconds, Assignment& assignment) const {
  const Result<Tensors> outputs = run(trial, seconds);
  if (!outputs.ok() && outputs.error().code() != ErrorCode::kBackend) return outputs.error();
  DGN_LET(const Tensors simulated, tracer_.run({}, roundings_of(method_.graph, assignment.accelerated)));
  const double predicted = worst_decibels(simulated);
  const double decibels = outputs.ok() ? worst_decibels(*outputs) : -kInfinity;
  // As for min_sqnr: the indices beside a top-k's values may differ for the least of errors.
  const auto counted = [&](const Tensors& results) {
    quantize::Tally tally(method_);
    tally.add(method_.expected, results);
    return whole(quantize::decibels_of(tally.worst()));
  };
  schema::Check record{
      .level = "full", .sqnr_db = outputs.ok() ? counted(*outputs) : Tree(), .predicted_db = counted(simulated)};
  if (outputs.ok() && decibels >= std::min(kIntegerDecibels, predicted - kSimulationSlack / 2)) return record;

  FaultFinder::Values values;
  DGN_TRY(tracer_.run([&](ValueId id, const Tensor& value) { values[id] = value; }));
  DGN_LET(const bool changed, reroute(assignment, &values));
  if (changed) return std::nullopt;
  return outputs.ok() ? Verdict(record) : outputs.error();
}

Checker::Verdict Checker::check_whole(const Trial& trial, double seconds, Assignment& assignment) const {
  const Result<Tensors> outputs = run(trial, seconds);
  if (!outputs.ok() && outputs.error().code() != ErrorCode::kBackend) return outputs.error();
  const double decibels = outputs.ok() ? worst_decibels(*outputs) : -kInfinity;
  schema::Check record{"full", whole(decibels)};
  if (decibels >= std::min(kAcceleratorDecibels, pytorchs_decibels(method_.graph))) return record;

  FaultFinder::Values values;
  DGN_TRY(trace_exactly([&](ValueId id, const Tensor& value) { values[id] = value; }));
  DGN_LET(const bool changed, reroute(assignment, &values));
  if (changed) return std::nullopt;
  if (!outputs.ok()) return outputs.error();
  if (refuse_cheap_sources(*outputs, assignment)) return std::nullopt;
  return decibels >= kWrongDecibels ? Verdict(record) : too_sensitive(decibels);
}

// One node of each kind and shape, cheapest first, while time lasts.
NodeIds Checker::choose_sample(const Graph& graph, const Assignment& assignment) const {
  std::vector<std::pair<double, int>> candidates;
  std::set<std::string> seen;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    const Node& node = graph.nodes[index];
    if (assignment.accelerated[index] && seen.insert(signature(graph, node)).second) {
      candidates.emplace_back(target_.accelerator->seconds_to_run(graph, node), index);
    }
  }
  std::ranges::sort(candidates);
  NodeIds sample;
  double left = kQuickSeconds / 2;
  for (const auto& [seconds, index] : candidates) {
    left -= seconds;
    if (left >= 0) sample.push_back(index);
  }
  return sample;
}

// Two questions, each quick to answer: is fp16 good enough for the model, and does the accelerator compute fp16?
Checker::Verdict Checker::check_sample(const Trial& trial, double seconds, Assignment& assignment) const {
  const Graph& graph = method_.graph;
  if (!trial.loads && !trial.too_large) DGN_TRY(runner_.run_in_helper(trial.file, Runner::kLoadOnly, {}, 0));
  DGN_LET(const Graph slim, with_slim_layers(graph));
  NodeIds sample = choose_sample(slim, assignment);
  FaultFinder::Values values;
  for (const int index : sample) {
    for (const ValueId id : graph.nodes[index].inputs) values[id];
    for (const ValueId id : graph.nodes[index].outputs) values[id];
  }
  const auto keep = [&](ValueId id, const Tensor& value) {
    if (values.contains(id)) values[id] = value;
  };
  // What integers cost is measured over the whole calibration, and reported apart.
  const bool in_floats = !graph.is_quantized() && !target_.is_single();
  DGN_LET(const Tensors outputs,
          tracer_.run(keep, in_floats ? roundings_of(graph, assignment.accelerated) : Roundings()));
  const double decibels = worst_decibels(outputs);
  if (in_floats && decibels < std::min(kAcceleratorDecibels, pytorchs_decibels(graph))) {
    DGN_LET(const bool moved, refuse_out_of_range(assignment));
    if (moved) return std::nullopt;
    if (decibels < kWrongDecibels) return too_sensitive(decibels);
  }

  // Values too small for fp16 have proved harmless, and have too few digits to judge an operator by.
  const std::vector<bool> masks = tolerates_saturation(graph);
  std::erase_if(sample, [&](int index) {
    const ValueId result = graph.nodes[index].outputs[0];
    return !graph.nodes[index].quantization && !masks[result] && outside_half_range(values[result].view()).has_value();
  });
  for (const int index : sample) {
    const ValueId whole = graph.nodes[index].outputs[0];
    const ValueId part = slim.nodes[index].outputs[0];
    if (part == whole) continue;
    DGN_LET(values[part],
            transformed(values[whole], ops::Slice{channel_axis(graph, graph.nodes[index]), 0, kSampledChannels}));
  }
  DGN_LET(const bool changed, FaultFinder(slim, target_, runner_, &values).search_each(sample, assignment));
  if (changed) return std::nullopt;
  return schema::Check{
      "partial",
      {},
      cat("The whole program on the accelerator, which takes about ", std::lround(seconds),
          " s to emulate; check=\"full\" runs it. It ", trial.too_large ? "compiles" : "loads", "; ",
          in_floats ? "with fp16's rounding imitated on the CPU" : "in fp32", " it agrees with PyTorch",
          in_floats && std::isfinite(decibels) ? cat(" to ", describe_decibels(decibels)) : "", "; and ", sample.size(),
          " of its ", std::ranges::count(assignment.accelerated, true),
          " accelerated operators (one of each kind and shape, as far as time allowed) were emulated alone.")};
}

}  // namespace dragonet
