// The part of Quantizer that reports the chosen precisions and their accuracy.
#include <cmath>

#include "compiler/quantize/damage.h"
#include "compiler/quantize/quantizer.h"

namespace dragonet::quantize {
namespace {

// Rounds down to a tenth of a decibel, which is finer than any reader needs.
Tree tenths(double decibels) {
  return std::isfinite(decibels) ? Tree(std::floor(decibels * 10) / 10) : (decibels > 0 ? Tree() : Tree(-999.0));
}

}  // namespace

std::string Quantizer::precision_name() const {
  std::map<std::string, int> counts;
  for (const Method& method : model_.methods) {
    for (const Node& node : method.graph.nodes) {
      if (is_given_ && node.quantization && node.quantization->weight) ++counts[node.quantization->name()];
    }
  }
  if (counts.empty()) return std::string(target_.precision.name());
  return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
}

Result<std::vector<Tensors>> Quantizer::inputs_to_check(int method) {
  const Method& own = model_.methods[method];
  const Samples& samples = samples_[method];
  const bool has_example = own.has_example() && !model_.signatures[own.signature].internal;
  DGN_LET(auto calls, samples.count(Role::kFitted) > 0 ? samples.spread(1) : samples.spread_over_all(1));
  if (calls.empty() && !has_example) return std::vector<Tensors>();
  const bool traces_example = calls.empty() || (options_.trace_example && has_example);
  Tensors first = findings_[method].traced = traces_example ? samples.tracer().example() : calls[0].inputs;
  first.resize(own.input_count());
  const bool adds_example = !traces_example && samples.count(Role::kFitted) > 0 && samples.has_example();
  return adds_example ? std::vector<Tensors>{first, own.example} : std::vector<Tensors>{first};
}

Result<std::vector<std::string>> Quantizer::worst_layers(int method, const Roundings& roundings) const {
  constexpr size_t kNamed = 3;
  // This much work takes a few seconds.
  constexpr double kWork = 1.5e11;
  const Graph& graph = model_.methods[method].graph;
  auto sources = find_sources(graph, planners_[method].flow(), roundings,
                              [](int /*node*/, bool /*is_weight*/, int64_t bits) { return bits != 0; });
  DGN_TRY(measure_damage(samples_[method], sources, kWork));
  std::ranges::stable_sort(sources, std::greater(), &NoiseSource::damage);
  std::vector<std::string> names;
  for (const NoiseSource& source : std::span(sources).first(std::min(kNamed, sources.size()))) {
    const Node& node = graph.nodes[source.nodes[0]];
    const bool at_result = roundings[source.nodes[0]].integers->output && source.alone[0].second.integers->output;
    names.push_back(cat("the ", source.is_weight ? "weight" : (at_result ? "result" : "input"), " of ", describe(node),
                        ": ", describe_decibels(decibels_of(source.damage)), " alone"));
  }
  return names;
}

Status Quantizer::report(int method, std::span<const int> placed_nodes, const PrecisionChoices& choices,
                         schema::Plan& plan) {
  constexpr double kPoorDecibels = 10;
  const Samples& samples = samples_[method];
  DGN_LET(const Roundings planned, roundings(method, choices));
  plan.accuracy.calibrated = samples.is_calibration();
  if (const auto found = divergences_.find(model_.methods[method].recipe.stage_of); found != divergences_.end())
    plan.accuracy.kl_divergence = double{static_cast<float>(std::min(found->second, 1e30))};
  if (samples.count() > 0) {
    DGN_LET(const double decibels, meters_[method].decibels(planned, "Measuring accuracy"));
    plan.accuracy = {.calls = samples.count() - (samples.is_calibration() && samples.has_example() ? 1 : 0),
                     .calibrated = samples.is_calibration(),
                     .sqnr_db = tenths(decibels - findings_[method].shortfall),
                     .held_out = samples.count(Role::kHeldOut)};
    if (decibels < kPoorDecibels) {
      DGN_LET(plan.accuracy.worst, worst_layers(method, planned));
    }
  }
  if (findings_[method].traced.size() != model_.methods[method].graph.inputs.size()) return {};
  DGN_LET(const auto agreements, agreement_by_node(samples, findings_[method].traced, planned));
  for (size_t i = 0; i < placed_nodes.size(); ++i) {
    plan.placement[i].sqnr_db = tenths(agreements[placed_nodes[i]].decibels);
    plan.placement[i].max_error = static_cast<float>(std::min(agreements[placed_nodes[i]].largest_error, 1e30));
  }
  return {};
}

}  // namespace dragonet::quantize
