#include "compiler/ranges/verdicts.h"

#include <cmath>

#include "compiler/ranges/guards.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/tally.h"

namespace dragonet::ranges {

std::vector<RangeViolation> find_violations(const Graph& graph, const Assignment& assignment, const Findings& findings,
                                            double most) {
  const std::vector<std::vector<int>> readers = readers_of(graph);
  const std::vector<const Node*> producers = producers_of(graph);
  const auto why_beyond = [&](ValueId id) -> std::string {
    const Extremes& own = findings.extremes[id];
    if (!is_float(graph.type(id).dtype)) return "";
    if (std::isnan(own.high)) return kNanReason;
    const bool is_inside = producers[id] != nullptr && assignment.accelerated[producers[id] - graph.nodes.data()];
    const auto saturates = [&](int reader) {
      return assignment.accelerated[reader] && graph.nodes[reader].op.traits().responsive.is_finite();
    };
    if (is_inside && !readers[id].empty() && std::ranges::all_of(readers[id], saturates)) return "";
    // A mask may be built from huge values of either sign. But where it enters the accelerator or a softmax, only
    // negative values may be huge.
    const auto is_softmax = [&](int reader) { return graph.nodes[reader].op.traits().saturable.has(0); };
    const bool is_free = graph.values[id].is_mask && is_inside && std::ranges::none_of(readers[id], is_softmax);
    const double peak = is_free ? 0 : (graph.values[id].is_mask ? own.high : own.magnitude());
    return peak > most ? overflow_reason(peak) : "";
  };
  std::vector<RangeViolation> violations;
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    if (!assignment.accelerated[index]) continue;
    std::string reason;
    for (const ValueIds* ids : {&graph.nodes[index].inputs, &graph.nodes[index].outputs}) {
      for (const ValueId id : *ids) reason = reason.empty() ? why_beyond(id) : reason;
    }
    if (!reason.empty()) {
      violations.push_back({index, true, reason});
    } else if (findings.leaves_domain[index]) {
      violations.push_back({index, false, "an operand is too small or too large for fp16"});
    }
  }
  return violations;
}

bool has_representable_outputs(const Graph& graph, const Findings& findings) {
  return std::ranges::all_of(graph.outputs, [&](ValueId id) {
    return !is_float(graph.type(id).dtype) || findings.extremes[id].magnitude() <= kGuardedMost;
  });
}

NoiseJudge::NoiseJudge(const Graph& graph, std::span<const StressInput> stress_inputs,
                       std::span<const Findings> findings)
    : graph_(graph) {
  for (size_t i = 0; i < stress_inputs.size(); ++i) {
    if (stress_inputs[i].kind != StressInput::kOrdinary || !findings[i].is_valid) continue;
    usual_powers_.resize(findings[i].exact.size());
    for (size_t k = 0; k < usual_powers_.size(); ++k)
      usual_powers_[k] = std::max(usual_powers_[k], power_of(findings[i].exact[k].view()));
  }
}

std::vector<double> NoiseJudge::at_usual_level(const Findings& findings) const {
  std::vector<double> decibels;
  for (size_t k = 0; k < findings.exact.size(); ++k) {
    const TensorView exact = findings.exact[k].view();
    const TensorView rounded = findings.rounded[k].view();
    const double power = power_of(exact);
    const double usual = k < usual_powers_.size() ? usual_powers_[k] : 0;
    if (exact.type != rounded.type || !is_float(exact.type.dtype) || usual <= power) {
      // A size that depends on the data changes at a tie.
      decibels.push_back(exact.type != rounded.type ? kInfinity : compare(exact, rounded).decibels);
    } else if (power > 0) {
      decibels.push_back(compare(exact, rounded).decibels - decibels_of(usual / power));
    } else {
      decibels.push_back(decibels_of(std::isnan(extremes_of(rounded).high) ? kInfinity : power_of(rounded) / usual));
    }
  }
  return decibels;
}

std::vector<double> NoiseJudge::at_own_level(const StressInput& stress, const Findings& findings) const {
  // This is a few times fp16's smallest spacing, which no output that passes through fp16 can do better than.
  constexpr double kLeastError = 0x1p-22;
  // Fewer numbers may be near zero by chance.
  constexpr int64_t kLeastElements = 4;
  std::vector<double> decibels = at_usual_level(findings);
  Tally tally(graph_);
  if (stress.kind == StressInput::kOrdinary) tally.add(findings.exact, findings.rounded);
  for (size_t k = 0; k < decibels.size(); ++k) {
    const TensorView exact = findings.exact[k].view();
    if (exact.type != findings.rounded[k].type || exact.type.elements() < kLeastElements || power_of(exact) == 0)
      continue;
    const Agreement own = compare(exact, findings.rounded[k].view());
    if (stress.kind == StressInput::kOrdinary || own.largest_error > kLeastError)
      decibels[k] = std::min({decibels[k], own.decibels, decibels_of(tally.ratio(k))});
  }
  return decibels;
}

}  // namespace dragonet::ranges
