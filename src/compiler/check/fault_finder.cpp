#include "compiler/check/fault_finder.h"

#include "base/log.h"
#include "compiler/assemble/assembler.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/choices.h"
#include "ops/quantized.h"

namespace dragonet {
namespace {

// Returns one graph that holds all of `nodes`, each with separate inputs and outputs.
Subgraph side_by_side(const Graph& graph, std::span<const int> nodes, std::span<const int> uses) {
  Subgraph all;
  for (const int index : nodes) {
    Subgraph one = extract(graph, {&index, 1}, uses);
    const auto shift = static_cast<ValueId>(all.graph.values.size());
    Node& node = one.graph.nodes[0];
    for (ValueIds* ids : {&node.inputs, &node.outputs, &one.graph.inputs, &one.graph.outputs}) {
      for (ValueId& id : *ids) id += shift;
    }
    const auto append = [](auto& to, const auto& from) { to.insert(to.end(), from.begin(), from.end()); };
    append(all.graph.values, one.graph.values);
    append(all.graph.nodes, one.graph.nodes);
    append(all.graph.inputs, one.graph.inputs);
    append(all.graph.outputs, one.graph.outputs);
    append(all.inputs, one.inputs);
    append(all.outputs, one.outputs);
  }
  return all;
}

}  // namespace

Tensors FaultFinder::inputs_of(const Subgraph& piece) const {
  Tensors inputs;
  for (const ValueId id : piece.inputs) inputs.push_back(values_->at(id));
  return inputs;
}

// Returns whether a difference is expected. A choice may differ at ties. A function may be off by its known error,
// whose effect the simulation has already judged.
bool FaultFinder::is_excused(const Subgraph& piece, size_t output, const Tensor& result, double tie_share) const {
  const ValueId id = piece.outputs[output];
  const Node& node = *producers_[id];
  if (is_choice(graph_, node) && values_->contains(node.inputs[0]))
    return differs_only_at_ties(node.op, values_->at(node.inputs[0]), values_->at(id), result, tie_share);
  const double step =
      node.safeguards.precise || node.quantization ? 0 : target_.accelerator->fp16_form(graph_, node).error_step;
  return compare(values_->at(id).view(), result.view()).largest_error < 2 * step;
}

Result<Tensors> FaultFinder::compile_and_run(const Subgraph& piece) const {
  DGN_LET(const ProgramFile file, assemble_graph(piece.graph, target_, true));
  if (values_ == nullptr) return runner_.run_in_helper(file, Runner::kLoadOnly, {}, 0);
  double seconds = 0;
  for (const Node& node : piece.graph.nodes) seconds += target_.accelerator->seconds_to_run(piece.graph, node);
  return runner_.run_in_helper(file, 0, inputs_of(piece), seconds);
}

Result<std::optional<FaultFinder::Fault>> FaultFinder::judge_integers(const Subgraph& piece,
                                                                      const Tensors& outputs) const {
  DGN_LET(const ProgramFile file, assemble_graph(piece.graph, target_, false));
  DGN_LET(Tensors simulated, runner_.run_here(file, 0, inputs_of(piece)));
  for (const Node& node : piece.graph.nodes) {
    const size_t i = std::ranges::find(piece.graph.outputs, node.outputs[0]) - piece.graph.outputs.begin();
    if (i == outputs.size() || is_excused(piece, i, outputs[i], kIntegerTie)) continue;
    const ValueId id = piece.outputs[i];
    const Encoding encoding = node.quantization ? node.quantization->output : Encoding();
    // The CPU backend skips a reshape or a transpose, and so also skips its quantization.
    if (encoding) {
      DGN_LET(simulated[i], transformed(simulated[i], ops::FakeQuantize{encoding}));
    }
    // Masked scores are clipped to the encoding's range, so only the simulation says what they should be.
    const TensorView exact = masks_[id] && encoding ? simulated[i].view() : values_->at(id).view();
    const double decibels = compare(exact, outputs[i].view(), masks_[id]).decibels;
    const double needed = std::min(encoding ? kIntegerDecibels : kAcceleratorDecibels,
                                   compare(exact, simulated[i].view(), masks_[id]).decibels - kSimulationSlack);
    // Among few elements, an error of one or two quantization levels can be chance.
    if (decibels >= needed || compare(simulated[i].view(), outputs[i].view()).largest_error <= 2.5 * encoding.scale)
      continue;
    return Fault{cat("the accelerator's result was wrong on a calibration input (", describe_decibels(decibels), ")"),
                 decibels >= std::min(kWrongDecibels, needed - kSimulationSlack) || !is_float(exact.type.dtype)};
  }
  return std::nullopt;
}

std::optional<std::string> FaultFinder::why_out_of_range(const Subgraph& piece) const {
  std::optional<std::string> reason;
  for (const ValueIds* edge : {&piece.inputs, &piece.outputs}) {
    for (const ValueId id : *edge) {
      if (const auto beyond = outside_fp16_range(values_->at(id).view()); beyond && !masks_[id]) reason = beyond;
    }
  }
  return reason;
}

Result<std::optional<FaultFinder::Fault>> FaultFinder::attempt(const Subgraph& piece) const {
  const Result<Tensors> outputs = compile_and_run(piece);
  if (!outputs.ok()) {
    if (!blames_a_node(outputs.error())) return outputs.error();
    if (outputs.error().code() == ErrorCode::kBackend) return Fault{outputs.error().message()};
    return Fault{why_out_of_range(piece).value_or("its values leave the range in which the accelerator computes it")};
  }
  if (values_ != nullptr && piece.graph.is_quantized()) return judge_integers(piece, *outputs);
  double decibels = kAcceleratorDecibels;
  for (size_t i = 0; i < outputs->size(); ++i) {
    const ValueId id = piece.outputs[i];
    if (is_excused(piece, i, (*outputs)[i], kFloatTie)) continue;
    decibels = std::min(decibels, compare(values_->at(id).view(), (*outputs)[i].view(), masks_[id]).decibels);
  }
  if (decibels >= kAcceleratorDecibels) return std::nullopt;
  return Fault{why_out_of_range(piece).value_or(
                   cat("the accelerator's result was wrong on the example inputs (", describe_decibels(decibels), ")")),
               decibels >= kWrongDecibels};
}

Result<bool> FaultFinder::bisect(std::span<const int> nodes, bool apart, Diagnosis& found) const {
  DGN_LET(const auto fault, attempt(apart ? side_by_side(graph_, nodes, uses_) : extract(graph_, nodes, uses_)));
  if (!fault) return false;
  log_line(cat(nodes.size(), " nodes from ", describe(graph_.nodes[nodes[0]]), " failed: ", fault->reason));
  if (nodes.size() == 1) {
    found.at_fault[nodes[0]] = fault->reason;
    return true;
  }
  const size_t middle = nodes.size() / 2;
  DGN_LET(const bool in_first, bisect(nodes.first(middle), apart, found));
  DGN_LET(const bool in_second, bisect(nodes.subspan(middle), apart, found));
  if (in_first || in_second) return true;
  return !apart && !fault->may_be_rounding && found.cuts.insert(nodes[middle]).second;
}

Result<Diagnosis> FaultFinder::search(const Assignment& assignment) const {
  Diagnosis found;
  for (const Partition& part : partition(graph_, assignment)) {
    if (part.accelerated) DGN_TRY(bisect(part.nodes, false, found));
  }
  return found;
}

Result<Diagnosis> FaultFinder::search_each(std::span<const int> nodes) const {
  Diagnosis found;
  if (!nodes.empty()) DGN_TRY(bisect(nodes, true, found));
  return found;
}

}  // namespace dragonet
