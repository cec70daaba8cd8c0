#include "compiler/quantize/search.h"

#include <cmath>

#include "base/log.h"

namespace dragonet::quantize {
namespace {

// The multiply-adds to spend on ranking, which take about a minute.
constexpr double kRankingWork = 3e12;

}  // namespace

PrecisionSearch::PrecisionSearch(const Planner& planner, AccuracyMeter& meter, const std::set<int>& pinned,
                                 const std::set<int>& barred, bool may_leave)
    : planner_(planner),
      target_(planner.samples().tracer().target),
      meter_(meter),
      costs_(planner),
      pinned_(pinned),
      barred_(barred),
      stage_count_(1 + (target_.has_fp16 ? 1 : 0) + (may_leave || !target_.accelerator ? 1 : 0)) {}

Precision PrecisionSearch::raised(Precision precision, Stage stage, bool weight, bool activations) const {
  if (stage == kFp32Only || (stage == kFloats && !target_.has_fp16)) return {Activations::kFp32};
  if (!precision.is_integer()) return precision;
  if (stage == kFloats) return {Activations::kFp16};
  if (activations) precision.activations = Activations::kInt16;
  return weight ? Precision{precision.activations, 8} : precision;
}

// Returns `precisions` with every node raised as far as the first `stages` stages allow.
Precisions PrecisionSearch::ceiling(Precisions precisions, int stages) const {
  for (int node = 0; node < std::ssize(planner_.graph().nodes) && stages > 0; ++node) {
    Precision& own = precisions[planner_.site(node)];
    const Precision highest = raised(own, static_cast<Stage>(stages - 1), true, true);
    // A following node takes its operand's encoding, and needs raising only to fp32, which it would otherwise round to
    // fp16.
    const bool follows = planner_.flow().follows[node] && highest.activations != Activations::kFp32;
    if (!pinned_.contains(planner_.site(node)) && !follows) own = highest;
  }
  return precisions;
}

Result<double> PrecisionSearch::decibels(const Precisions& precisions) {
  DGN_LET(const Roundings roundings, planner_.plan(precisions, barred_));
  return meter_.decibels(roundings, "Reaching min_sqnr");
}

// Each step removes the most noise for its cost, given the steps before it. Conversions count as cost, so the raised
// nodes grow into regions with few edges.
Result<std::vector<PrecisionSearch::Step>> PrecisionSearch::steps_in_order(Stage stage, const Precisions& start) {
  Precisions now = ceiling(start, stage);
  DGN_LET(const Roundings roundings, planner_.plan(now, barred_));
  std::vector<NoiseSource> sources =
      find_sources(planner_.graph(), planner_.flow(), roundings, [&](int node, bool is_weight, int64_t /*bits*/) {
        const Precision& own = now[planner_.site(node)];
        const bool is_integer = roundings[node].integers != nullptr;
        return !pinned_.contains(planner_.site(node)) && is_integer == (stage != kFp32Only) &&
               raised(own, stage, is_weight, !is_weight) != own;
      });
  DGN_TRY(measure_damage(planner_.samples(), sources, kRankingWork));

  const auto take = [&](const NoiseSource& source) {
    Step undo;
    for (const int node : source.nodes) {
      Precision& own = now[planner_.site(node)];
      undo.insert(undo.begin(),
                  {planner_.site(node), std::exchange(own, raised(own, stage, source.is_weight, !source.is_weight))});
    }
    return undo;
  };
  const auto added_cost = [&](const NoiseSource& source) {
    const double before = costs_.around(source.nodes, now);
    const Step undo = take(source);
    const double after = costs_.around(source.nodes, now);
    for (const auto& [site, precision] : undo) now[site] = precision;
    return after - before;
  };
  std::vector<Step> steps;
  while (!sources.empty()) {
    std::vector<double> merits;
    // A source that is free to raise, because that saves conversions, joins the step that made it free.
    for (const NoiseSource& source : sources) {
      const double cost = added_cost(source);
      merits.push_back(cost <= 0 ? HUGE_VAL : source.damage / cost);
    }
    const auto best = std::ranges::max_element(merits);
    if (*best != HUGE_VAL || steps.empty()) steps.emplace_back();
    const auto chosen = sources.begin() + (best - merits.begin());
    for (const auto& [site, before] : take(*chosen)) steps.back().emplace_back(site, now[site]);
    sources.erase(chosen);
  }
  return steps;
}

// Takes the fewest steps of `stage` that reach `goal`, assuming that the earlier stages do all that they can. The
// caller runs those afterwards.
Status PrecisionSearch::take_fewest_steps(Stage stage, double goal, Precisions& precisions) {
  DGN_LET(const double without, decibels(ceiling(precisions, stage)));
  if (without >= goal) return {};
  DGN_LET(const std::vector<Step> steps, steps_in_order(stage, precisions));
  const auto after = [&](size_t count) {
    if (count > steps.size()) return ceiling(precisions, stage + 1);
    Precisions result = precisions;
    for (const Step& step : std::span(steps).first(count)) {
      for (const auto& [site, precision] : step) result[site] = precision;
    }
    return result;
  };
  size_t too_few = 0;
  size_t enough = steps.size() + 1;
  while (too_few + 1 < enough) {
    const size_t middle = (too_few + enough) / 2;
    DGN_LET(const double result, decibels(ceiling(after(middle), stage)));
    log_line(cat(middle, " of ", steps.size(), " precision raises give ", result, " dB"));
    (result >= goal ? enough : too_few) = middle;
  }
  precisions = after(enough);
  return {};
}

Result<double> PrecisionSearch::reach(double least, double wanted, Precisions& precisions) {
  // A later stage overshoots by this many decibels, so that the earlier stages need not raise everything.
  constexpr double kRoom = 1;
  DGN_LET(double most, decibels(precisions));
  if (most >= wanted) return most;
  int stages = 0;
  while (stages < stage_count_ && (stages == 0 || most < least)) {
    DGN_LET(most, decibels(ceiling(precisions, ++stages)));
  }
  if (most < least) return most;
  // Near the ceiling, the last fraction of a decibel would take every node.
  wanted = std::clamp(most - kRoom / 2, least, wanted);
  for (int stage = stages - 1; stage >= 0; --stage) {
    const double goal = stage > 0 && most >= wanted + 2 * kRoom ? wanted + kRoom : wanted;
    DGN_TRY(take_fewest_steps(static_cast<Stage>(stage), goal, precisions));
  }
  return decibels(precisions);
}

}  // namespace dragonet::quantize
