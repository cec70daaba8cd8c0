#include "compiler/ranges/input_limits.h"

#include <cmath>

#include "compiler/ranges/guards.h"
#include "compiler/ranges/verdicts.h"

namespace dragonet::ranges {
namespace {

// Inputs this much larger or smaller than the typical one are ordinary, and no limit refuses them.
constexpr double kAlwaysLarger = 8;
constexpr double kAlwaysSmaller = 0x1p-8;

// The factors that an input is tried at, beginning with 1: the larger ones upwards, then the smaller ones downwards.
std::vector<double> factors_for(double peak, bool few) {
  std::vector<double> factors = {1};
  const int scale = std::ilogb(peak);
  for (int exponent = few ? 5 : 3; std::ldexp(2 * peak, exponent) < kGuardedMost; exponent += few ? 5 : 2)
    factors.push_back(std::exp2(exponent));
  if (peak * kAlwaysLarger < kGuardedMost) factors.push_back(kGuardedMost / peak);
  // fp16 has nothing between 2^-24 and zero.
  for (int exponent = few ? -13 : -10; scale + exponent >= -29; exponent -= few ? 8 : 2)
    factors.push_back(std::exp2(exponent));
  return factors;
}

// An estimate of the largest value inside any node, which the simulation does not see.
double inner_peak(const Tracer& tracer, const Assignment& assignment, const Findings& findings) {
  const Graph& graph = tracer.method.graph;
  double most = 0;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const double gain = assignment.accelerated[i] ? tracer.target.accelerator->half_form(graph, node).inner_gain : 0;
    const auto peak = [&](size_t operand) { return findings.extremes[node.inputs[operand]].magnitude(); };
    if (gain > 0) most = std::max(most, gain * peak(0) * peak(1));
  }
  return most;
}

Result<InputLimits> limits_of(const Tracer& tracer, const Probe& typical, size_t input, const Assignment& assignment) {
  // Under this the results are no longer what the model computes.
  constexpr double kLeastDecibels = 25;
  const Graph& graph = tracer.method.graph;
  InputLimits limits{{static_cast<int32_t>(input)}};
  const double peak = extremes_of(typical.inputs[input].view()).magnitude();
  if (!(peak > 0 && peak < kGuardedMost)) return limits;
  const std::vector<double> factors = factors_for(peak, is_large(graph));
  std::vector<Probe> probes;
  for (const double factor : factors) {
    DGN_LET(Tensors inputs, with_scaled(typical.inputs, {&input, 1}, factor));
    probes.push_back({"", factor == 1 ? Probe::kOrdinary : Probe::kExtreme, std::move(inputs)});
  }
  DGN_LET(const auto findings, survey(tracer, probes, roundings_of(graph, assignment.accelerated)));
  if (!findings[0].is_valid || findings[0].exact.empty()) return limits;
  const NoiseJudge judge(graph, probes, findings);
  const auto decibels = [&](size_t i) { return std::ranges::min(judge.at_usual_level(findings[i])); };
  const double needed = std::min(kLeastDecibels, decibels(0) - 10);
  // Attention's largest scores are then about 1000, where one of fp16's steps changes a weight by half.
  const double most_inside = std::max(8192.0, kAlwaysLarger * inner_peak(tracer, assignment, findings[0]));
  for (size_t i = 1; i < factors.size(); ++i) {
    if (!findings[i].is_valid) continue;
    const std::vector<Trip> trips = find_trips(graph, assignment, findings[i], kGuardedMost);
    const bool is_noise = trips.empty() && decibels(i) < needed;
    if (factors[i] < 1) {
      if (is_noise)
        limits.accurate.least = std::max(limits.accurate.least, std::min(factors[i - 1], kAlwaysSmaller) * peak);
      continue;
    }
    const double last_right = std::max(factors[i - 1], kAlwaysLarger) * peak;
    if (is_noise) limits.accurate.most = std::min(limits.accurate.most, last_right);
    // Scores grow with the square of the input.
    if (const double inside = inner_peak(tracer, assignment, findings[i]); inside > most_inside) {
      const double at_most = std::max(last_right, factors[i] * peak * std::sqrt(most_inside / inside));
      limits.accurate.most = std::min(limits.accurate.most, at_most);
    }
    if (std::ranges::any_of(trips, &Trip::is_overflow))
      limits.most_without_overflow = std::min(limits.most_without_overflow, last_right);
  }
  return limits;
}

}  // namespace

Result<std::vector<InputLimits>> find_input_limits(const Tracer& tracer, const Probe& typical,
                                                   const Assignment& assignment) {
  // Each takes its own runs, so the time would grow with the square of a model that has an input for each layer.
  const size_t most_inputs = is_large(tracer.method.graph) ? 2 : 6;
  std::vector<InputLimits> all;
  for (const size_t input : signal_inputs(tracer.method)) {
    if (input >= tracer.method.input_count() || all.size() == most_inputs) break;
    DGN_LET(all.emplace_back(), limits_of(tracer, typical, input, assignment));
  }
  return all;
}

}  // namespace dragonet::ranges
