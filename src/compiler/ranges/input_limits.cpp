#include "compiler/ranges/input_limits.h"

#include <cmath>

#include "compiler/graph/value_ranges.h"
#include "compiler/ranges/guards.h"
#include "compiler/ranges/verdicts.h"
#include "compiler/trial/accuracy.h"

namespace dragonet::ranges {
namespace {

// Inputs this much larger or smaller than the example are ordinary, and rounding alone never gets them refused.
constexpr double kAlwaysLarger = 8;
constexpr double kAlwaysSmaller = 0x1p-8;

// Returns the factors to scale an input by: first 1, then the larger factors upwards, then the smaller ones downwards.
std::vector<double> factors_for(double peak, bool few, bool from_near) {
  std::vector<double> factors = {1};
  const int scale = std::ilogb(peak);
  for (int exponent = few ? 5 : 3; std::ldexp(2 * peak, exponent) < kGuardedMost; exponent += few ? 5 : 2)
    factors.push_back(std::exp2(exponent));
  if (peak * kAlwaysLarger < kGuardedMost) factors.push_back(kGuardedMost / peak);
  // fp16 has nothing between 2^-24 and zero.
  for (int exponent = (few ? -13 : -10) + (from_near ? 8 : 0); scale + exponent >= -29; exponent -= few ? 8 : 2)
    factors.push_back(std::exp2(exponent));
  return factors;
}

// Returns, for each output, whether it holds probabilities. Those matter only relative to 1, so all of them may be tiny
// on an ordinary input.
std::vector<bool> find_probabilities(const Graph& graph) {
  std::vector<ops::Interval> bounds = initial_bounds(graph);
  std::vector<bool> is_probability(graph.values.size());
  for (const Node& node : graph.nodes) {
    const ValueId id = node.outputs[0];
    bounds[id] = bound_result(graph, node, operand_bounds(node, bounds));
    is_probability[id] = ops::kZeroToOne.contains(possible_results(graph, node)) ||
                         (ops::kZeroToOne.contains(bounds[id]) &&
                          std::ranges::any_of(node.inputs, [&](ValueId input) { return is_probability[input]; }));
  }
  std::vector<bool> by_output;
  for (const ValueId id : graph.outputs) by_output.push_back(is_probability[id]);
  return by_output;
}

class LimitFinder {
 public:
  LimitFinder(const Tracer& tracer, const StressInput& typical, const Assignment& assignment)
      : tracer_(tracer), graph_(tracer.method.graph), typical_(typical), assignment_(assignment) {
    for (const size_t input : signal_inputs(tracer.method)) {
      if (input >= tracer.method.input_count()) break;
      const double peak = extremes_of(typical.inputs[input].view()).magnitude();
      if (!(peak > 0 && peak < kGuardedMost)) continue;
      const double given = extremes_of(tracer.method.example[input].view()).magnitude();
      inputs_.push_back({{{static_cast<int32_t>(input)}},
                         peak,
                         kAlwaysSmaller * std::min(peak, given > 0 ? given : peak),
                         (is_cpu_ ? 2 : kAlwaysLarger) * std::max(peak, given)});
    }
  }

  Result<std::vector<InputLimits>> find() {
    // Only the first few inputs are scanned alone. Each scan takes separate runs, so for a model with an input for each
    // layer, the time would grow with the square of its size.
    const size_t alone = std::min<size_t>(is_large(graph_) ? 2 : 6, inputs_.size());
    const std::span<Input> all = inputs_;
    std::vector<std::span<Input>> groups;
    for (size_t i = 0; i < alone; ++i) groups.push_back(all.subspan(i, 1));
    if (alone < all.size()) groups.push_back(all.subspan(alone));
    for (const std::span<Input> group : groups) DGN_TRY(scan(group));
    // A product of two inputs can overflow while each input is within its separate limits.
    if (all.size() > 1) DGN_TRY(scan(all));
    // If the outputs shrink with the inputs, a faint input is all that is left of them while the other inputs are zero.
    if (all.size() > 1 &&
        std::ranges::any_of(all, [](const Input& input) { return input.limits.accurate.least > 0; })) {
      silences_others_ = true;
      for (const std::span<Input> group : groups) DGN_TRY(scan(group));
    }
    std::vector<InputLimits> limits;
    for (const Input& input : inputs_) limits.push_back(input.limits);
    return limits;
  }

 private:
  struct Input {
    InputLimits limits;
    double peak;  // The input's largest magnitude in the typical call.
    double always_least, always_most;

    void raise_least(double least) { limits.accurate.least = std::max(limits.accurate.least, least); }
    bool allows(double factor) const {
      return factor * peak >= limits.accurate.least && factor * peak <= limits.accurate.most;
    }
  };

  // Each input is scaled only as far as its current limits allow, so any new failure is caused by the other inputs.
  Result<std::vector<Findings>> try_factors(std::span<const Input> group, std::span<const double> factors) const {
    std::vector<StressInput> stress_inputs;
    for (const double factor : factors) {
      Tensors tensors = typical_.inputs;
      for (const Input& input : inputs_) {
        const bool is_scaled = &input >= group.data() && &input < group.data() + group.size();
        if (!is_scaled && !silences_others_) continue;
        const schema::InputLimit& limit = input.limits.accurate;
        const auto index = static_cast<size_t>(limit.input);
        const double peak =
            is_scaled ? std::clamp(factor * input.peak, limit.least, std::min(limit.most, kGuardedMost)) : 0;
        DGN_LET(tensors, with_scaled(std::move(tensors), {&index, 1}, peak / input.peak));
      }
      stress_inputs.push_back({"", StressInput::kExtreme, std::move(tensors)});
    }
    return survey(tracer_, stress_inputs, roundings_of(graph_, assignment_.accelerated));
  }

  // Scales a group of inputs together, and narrows the limits of each.
  Status scan(std::span<Input> group) {
    const double least_peak = std::ranges::min(group, {}, &Input::peak).peak;
    const double most_peak = std::ranges::max(group, {}, &Input::peak).peak;
    std::vector<double> factors = factors_for(least_peak, is_large(graph_), is_cpu_);
    std::erase_if(factors, [&](double factor) { return factor < 1 || (factor > 1 && silences_others_); });
    const size_t first_smaller = factors.size();
    std::ranges::copy_if(factors_for(most_peak, is_large(graph_), is_cpu_), std::back_inserter(factors),
                         [](double factor) { return factor < 1; });
    // The typical call is the same in every scan.
    const size_t skipped = usual_.is_valid ? 1 : 0;
    DGN_LET(std::vector<Findings> findings, try_factors(group, std::span(factors).subspan(skipped)));
    if (skipped == 0) usual_ = findings[0];
    if (skipped == 1) findings.insert(findings.begin(), usual_);
    if (!usual_.is_valid || usual_.exact.empty()) return {};
    for (size_t i = 1; i < first_smaller; ++i) {
      if (findings[i].is_valid) limit_above(group, factors[i], factors[i - 1], findings[i]);
    }
    for (size_t i = first_smaller; i < factors.size(); ++i) {
      if (!findings[i].is_valid || !(is_noise(findings[i]) || loses_an_output(findings[i]))) continue;
      if (i > first_smaller || is_cpu_) {
        limit_below(group, factors[i], i > first_smaller ? factors[i - 1] : 0.5);
        return {};
      }
      return limit_near_ordinary(group, factors[i]);
    }
    return {};
  }

  void limit_above(std::span<Input> group, double factor, double last_right, const Findings& findings) const {
    // Since not every result may have a guard, this factor leaves room for inputs that are unlike the stress inputs.
    constexpr double kHeadroom = 4;
    double right = is_noise(findings) || loses_an_output(findings) ? last_right : kInfinity;
    // At this bound, attention's largest scores are about 1000, where one unit in fp16's last place changes a weight by
    // half.
    const double most_inside = std::max(8192.0, kAlwaysLarger * inner_peak(usual_));
    // Scores grow with the square of the input.
    if (const double inside = inner_peak(findings); inside > most_inside)
      right = std::min(right, std::max(last_right, factor * std::sqrt(most_inside / inside)));
    const bool overflows = std::ranges::any_of(find_violations(graph_, assignment_, findings, kGuardedMost / kHeadroom),
                                               &RangeViolation::is_overflow);
    for (Input& input : group) {
      InputLimits& limits = input.limits;
      if (!input.allows(factor)) continue;
      if (overflows)
        limits.most_without_overflow =
            std::min(limits.most_without_overflow, std::max(last_right * input.peak, input.always_most));
      limits.accurate.most = std::min(limits.accurate.most, std::max(right * input.peak, input.always_most));
    }
  }

  static void limit_below(std::span<Input> group, double factor, double last_right) {
    for (Input& input : group) {
      if (input.allows(factor)) input.raise_least(last_right * input.peak);
    }
  }

  // Sets the lower limit when even `wrong`, the first of the smaller factors, fails. That happens if the model takes a
  // high power of the input, which underflows even at ordinary sizes.
  Status limit_near_ordinary(std::span<Input> group, double wrong) const {
    for (const double factor : {kAlwaysSmaller, 0x1p-6, 0x1p-4, 0x1p-2}) {
      DGN_LET(const auto findings, try_factors(group, {&factor, 1}));
      const Findings& own = findings[0];
      // While the other inputs are zero, an input whose effect is tiny at any size must not get ordinary calls refused.
      if (!silences_others_ && own.is_valid &&
          std::ranges::count(own.is_tiny, true) > std::ranges::count(usual_.is_tiny, true) && loses_an_output(own))
        continue;
      for (Input& input : group) {
        if (input.allows(wrong)) input.raise_least(input.always_least * factor / kAlwaysSmaller);
      }
      return {};
    }
    for (Input& input : group) input.raise_least(input.always_least / kAlwaysSmaller / 2);
    return {};
  }

  static double needed_decibels(double on_typical_call) {
    // Below this SQNR, the results no longer represent what the model computes.
    constexpr double kLeastDecibels = 25;
    return std::min(kLeastDecibels, on_typical_call - 10);
  }

  // Returns whether rounding errors swamp the results. A call with a range violation does not count, since a guard
  // refuses it.
  bool is_noise(const Findings& findings) const {
    const NoiseJudge judge(graph_, {&typical_, 1}, {&usual_, 1});
    return find_violations(graph_, assignment_, findings, kGuardedMost).empty() &&
           std::ranges::min(judge.at_usual_level(findings)) <
               needed_decibels(std::ranges::min(judge.at_usual_level(usual_)));
  }

  // Returns whether some output is far below its usual level, and inaccurate relative to that lower level.
  bool loses_an_output(const Findings& findings) const {
    for (size_t k = 0; k < tracer_.method.output_count(); ++k) {
      const TensorView exact = findings.exact[k].view();
      const double power = power_of(exact);
      // A few numbers may be near zero by chance.
      const double faint = exact.type.elements() < 4 ? 0x1p-16 : 0x1p-4;
      if (is_probability_[k] || !is_float(exact.type.dtype) || exact.type != findings.rounded[k].type || power == 0 ||
          power > faint * power_of(usual_.exact[k].view()))
        continue;
      const double usual = compare(usual_.exact[k].view(), usual_.rounded[k].view()).decibels;
      if (compare(exact, findings.rounded[k].view()).decibels < needed_decibels(usual))
        return find_violations(graph_, assignment_, findings, kGuardedMost).empty();
    }
    return false;
  }

  // Estimates the largest intermediate value inside any node, which the simulation does not see.
  double inner_peak(const Findings& findings) const {
    double most = 0;
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      const Node& node = graph_.nodes[i];
      const double gain =
          assignment_.accelerated[i] ? tracer_.target.accelerator->fp16_form(graph_, node).inner_gain : 0;
      const auto peak = [&](size_t operand) { return findings.extremes[node.inputs[operand]].magnitude(); };
      if (gain > 0) most = std::max(most, gain * peak(0) * peak(1));
    }
    return most;
  }

  const Tracer& tracer_;
  const Graph& graph_;
  const StressInput& typical_;
  const Assignment& assignment_;
  // Outside the limits, the CPU falls back to fp32 and does not refuse the call, so its limits may be close to the
  // example.
  bool is_cpu_ = !tracer_.target.accelerator;
  std::vector<bool> is_probability_ = find_probabilities(graph_);
  std::vector<Input> inputs_;
  bool silences_others_ = false;  // A scan then sets the inputs outside its group to zero.
  Findings usual_;                // The findings for the typical call.
};

}  // namespace

Result<std::vector<InputLimits>> find_input_limits(const Tracer& tracer, const StressInput& typical,
                                                   const Assignment& assignment) {
  return LimitFinder(tracer, typical, assignment).find();
}

}  // namespace dragonet::ranges
