#include "compiler/ranges/range_planner.h"

#include <ranges>

#include "compiler/graph/spectra.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/passes/passes.h"
#include "compiler/quantize/given_scales.h"
#include "compiler/ranges/drift.h"
#include "compiler/ranges/exact_values.h"
#include "compiler/ranges/guards.h"
#include "compiler/ranges/level_masks.h"
#include "compiler/ranges/rescale.h"

namespace dragonet::ranges {

bool RangePlanner::uses_stress_inputs() const {
  const Model& model = tracer_.model;
  return has_fp16() && !tracer_.target.precision.is_integer() && !method_.recipe.is_stage() &&
         !quantize::comes_quantized(model);
}

void RangePlanner::mark_masks() {
  Graph& graph = method_.graph;
  for (Value& value : graph.values) value.is_mask = false;
  const std::vector<bool> masks = tolerates_saturation(graph);
  for (size_t id = 0; id < masks.size(); ++id) graph.values[id].is_mask = masks[id];
}

Result<std::span<const StressInput>> RangePlanner::stress_inputs() {
  if (stress_inputs_.empty()) {
    DGN_LET(stress_inputs_, make_stress_inputs(tracer_));
  }
  return std::span<const StressInput>(stress_inputs_);
}

Result<std::vector<double>> RangePlanner::measure_peaks() {
  DGN_LET(const std::span<const StressInput> all, stress_inputs());
  const auto stress_inputs = all.first(std::ranges::count(all, StressInput::kOrdinary, &StressInput::kind));
  DGN_LET(const auto findings, survey(tracer_, stress_inputs, {}));
  return ordinary_peaks(method_.graph, stress_inputs, findings);
}

Status RangePlanner::rewrite() {
  const Model& model = tracer_.model;
  if (!tracer_.target.accelerator || tracer_.target.is_fp32() || method_.recipe.is_stage() ||
      quantize::comes_quantized(model))
    return {};
  DGN_TRY(passes::stabilize(method_.graph));
  if (!uses_stress_inputs()) return {};
  DGN_TRY(level_masks(method_));
  mark_masks();
  DGN_LET(const std::vector<double> peaks, measure_peaks());
  return rescale(method_.graph, peaks);
}

Status RangePlanner::keep_exact_values(Assignment& assignment) {
  needs_whole_numbers_.assign(method_.graph.nodes.size(), false);
  if (!tracer_.target.accelerator) return {};
  mark_masks();
  if (tracer_.target.is_fp32() || method_.recipe.is_stage()) return {};
  DGN_LET(const auto peaks, method_.states_written.empty() ? std::vector<double>() : measure_peaks());
  const std::vector<std::string> reasons = needs_for_fp32(method_, peaks);
  const std::vector<bool> whole = whole_values(method_.graph);
  for (int index = 0; index < std::ssize(reasons); ++index) {
    if (reasons[index].empty() || !assignment.accelerated[index]) continue;
    if (moves_ == Moves::kAny) assignment.refuse(index, reasons[index]);
    const ValueId result = method_.graph.nodes[index].outputs[0];
    needs_whole_numbers_[index] = whole[result] && is_float(method_.graph.type(result).dtype);
  }
  if (moves_ != Moves::kNone) return {};
  // No guard can detect that the model has magnified a spectrum's noise. So these nodes are refused even without a
  // fallback, which makes the compile fail.
  const std::vector<bool> is_magnified = nodes_with_quiet_bins(method_.graph, /*outputs_count=*/false);
  for (int index = 0; index < std::ssize(is_magnified); ++index) {
    if (is_magnified[index] && assignment.accelerated[index]) assignment.refuse(index, kQuietBinsReason);
  }
  return {};
}

// Selects the slower, precise formula in two cases where the fast formula's small absolute error matters, but the SQNR
// on the stress inputs would not show it:
// - The function produces an output probability. A rare class's score may be mostly error, yet is too small to affect
//   the SQNR.
// - The function produces a gate that multiplies another tensor. A closed gate that is not quite zero leaks, which
//   shows only when that tensor is huge.
void RangePlanner::choose_precise_nodes() {
  Graph& graph = method_.graph;
  std::vector<bool> is_output(graph.values.size());
  std::vector<bool> is_gate(graph.values.size());
  for (const ValueId id : graph.outputs) is_output[id] = true;
  for (Node& node : graph.nodes | std::views::reverse) {
    const ValueId result = node.outputs[0];
    const auto is_like_result = [&](ValueId id) {
      return !graph.is_constant(id) && graph.type(id) == graph.type(result);
    };
    const bool gates = node.op.is(Family::kElementwise) && node.op.traits().scaling == ops::Scaling::kBilinear &&
                       std::ranges::all_of(node.inputs, is_like_result);
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (is_output[result] && passes_on(node, i)) is_output[node.inputs[i]] = true;
      if (gates) is_gate[node.inputs[i]] = true;
    }
    const bool is_probability = ops::kZeroToOne.contains(possible_results(graph, node));
    node.safeguards.precise |= (is_probability ? is_output[result] : is_gate[result]) &&
                               tracer_.target.accelerator->fp16_form(graph, node).has_precise_form;
  }
}

// Finds the input limits for fp16 on the CPU. The CPU's kernels detect overflow and underflow themselves. They cannot
// detect a signal that fp16 rounds away next to an offset, or scores that grow too coarse.
Status RangePlanner::find_cpu_limits(const Assignment& assignment) {
  const auto is_fp16 = [](const Node& node) { return node.quantization && node.quantization->half; };
  if (std::ranges::none_of(method_.graph.nodes, is_fp16) || tracer_.target.precision.is_integer() ||
      method_.recipe.is_stage() || tracer_.model.signatures[method_.signature].internal)
    return {};
  DGN_LET(const std::vector<StressInput> stress_inputs, make_stress_inputs(tracer_));
  if (stress_inputs.empty()) return {};
  DGN_LET(limits_, find_input_limits(tracer_, stress_inputs[1], assignment));
  return {};
}

Status RangePlanner::try_stress_inputs(Assignment& assignment) {
  if (!tracer_.target.accelerator) return find_cpu_limits(assignment);
  if (!has_fp16() || method_.recipe.is_stage()) return {};
  Graph& graph = method_.graph;
  choose_precise_nodes();
  if (!uses_stress_inputs() || graph.is_quantized() || std::ranges::count(assignment.accelerated, true) == 0) return {};
  DGN_TRY(this->stress_inputs());
  // No later step needs the stress inputs, so their memory is freed when this function returns.
  const std::vector<StressInput> stress_inputs = std::exchange(stress_inputs_, {});
  if (stress_inputs.empty()) return {};
  if (moves_ == Moves::kAny) DGN_TRY(keep_drifting_states(tracer_, stress_inputs, assignment));
  DGN_LET(peaks_, apply_remedies(tracer_, graph, stress_inputs, moves_, assignment));
  // Only a caller's inputs have limits.
  if (tracer_.model.signatures[method_.signature].internal) return {};
  DGN_LET(limits_, find_input_limits(tracer_, stress_inputs[1], assignment));
  return {};
}

std::vector<schema::InputLimit> RangePlanner::guard(const Assignment& assignment) {
  const bool is_cpu = !tracer_.target.accelerator;
  if (!has_fp16() && !is_cpu) return {};
  Graph& graph = method_.graph;
  const bool is_complete =
      is_cpu || place_guards(graph, assignment, tracer_.target, peaks_, !method_.recipe.is_stage());
  for (size_t index = 0; index < graph.nodes.size() && !is_cpu; ++index) {
    Node& node = graph.nodes[index];
    node.safeguards.precise |= assignment.is_precise;
    if (needs_whole_numbers_[index] && assignment.accelerated[index] && !node.quantization)
      node.safeguards.guards.push_back({Guard::kResult, ops::around_zero(kLargestExactWhole - 1)});
  }
  std::vector<schema::InputLimit> limits;
  for (const InputLimits& found : limits_) {
    schema::InputLimit limit = found.accurate;
    if (!is_complete) limit.most = std::min(limit.most, found.most_without_overflow);
    if (limit.least > 0 || limit.most < kInfinity) limits.push_back(limit);
  }
  return is_cpu || std::ranges::count(assignment.accelerated, true) > 0 ? limits : std::vector<schema::InputLimit>();
}

}  // namespace dragonet::ranges
