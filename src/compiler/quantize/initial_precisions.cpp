// The part of Quantizer that runs once, in start(): it prepares the graphs, calibrates, and makes the first choices.
#include <algorithm>
#include <cmath>

#include "compiler/graph/spectra.h"
#include "compiler/graph/state_flow.h"
#include "compiler/quantize/equalize.h"
#include "compiler/quantize/float_needs.h"
#include "compiler/quantize/linear_chains.h"
#include "compiler/quantize/outlier_channels.h"
#include "compiler/quantize/prepare.h"
#include "compiler/quantize/quantizer.h"
#include "compiler/quantize/search.h"

namespace dragonet::quantize {

Precision Quantizer::asked_of(const Method& method, const Node& node) const {
  const auto found = overrides_.find(node.origin.module);
  if (found != overrides_.end()) return found->second;
  return method.recipe.precision_of(node, target_.precision);
}

Samples::Fitting Quantizer::fitting(const Method& method, bool calibrates) const {
  if (method.recipe.is_stage()) return Samples::Fitting::kEverything;
  if (!calibrates) return Samples::Fitting::kNothing;
  return options_.min_sqnr > 0 ? Samples::Fitting::kAllButAtLeastOne : Samples::Fitting::kMost;
}

Status Quantizer::expect_held_out_calls() const {
  std::map<int32_t, int64_t> held_out;
  for (const Samples& own : samples_) held_out[own.tracer().method.signature] += own.count(Role::kHeldOut);
  for (const auto& [signature, count] : held_out) {
    DGN_REQUIRE(count > 0 || model_.signatures[signature].internal || options_.min_sqnr <= 0,
                "min_sqnr is measured on inputs that are held out from calibration, and ",
                model_.signatures[signature].name,
                " has too few to hold any out; pass about 20 different real inputs as calibration");
  }
  return {};
}

Status Quantizer::prepare_graphs() {
  for (Method& method : model_.methods) {
    if (model_.signatures[method.signature].internal) continue;
    DGN_TRY(compute_in_fp32(method.graph));
    if (!target_.accelerator) continue;
    const auto is_integer = [&](const Node& node) {
      return asked_of(method, node).is_integer() && !method.recipe.keeps_in_floats(node);
    };
    DGN_TRY(shorten_linear_chains(
        method.graph, [&](const Node& node) { return is_integer(node) && !overrides_.contains(node.origin.module); }));
    DGN_TRY(decompose_composites(method.graph, is_integer));
    DGN_TRY(separate_uneven_gains(method.graph, [&](const Node& node) {
      const Precision asked = asked_of(method, node);
      if (asked.activations != Activations::kInt16) return false;
      const std::optional<IntegerForm> form = target_.accelerator->integer_form(method.graph, node, asked);
      return form && form->inputs[1] == IntegerForm::Operand::kBytes;
    }));
  }
  return {};
}

Status Quantizer::expect_calibration() const {
  for (const Method& method : model_.methods) {
    const schema::Method& signature = model_.signatures[method.signature];
    if (signature.internal || method.recipe.is_stage() || model_.calibration.contains(method.signature)) continue;
    const auto needs_ranges = [&](const Node& node) {
      return asked_of(method, node).is_integer() && !method.recipe.keeps_in_floats(node);
    };
    if (!target_.accelerator || std::ranges::none_of(method.graph.nodes, needs_ranges)) continue;
    return invalid(target_.has_fp16 ? "integers on the NPU need" : "this NPU has no fp16, and integers need",
                   " calibration", model_.calibration.empty() ? "" : cat(" for ", signature.name, " too"),
                   ": pass calibration=[(x1,), (x2,), ...], with about 20 real inputs",
                   target_.has_fp16 ? ", or use precision='fp16'" : "");
  }
  return {};
}

void Quantizer::choose_first_precisions(int method, PrecisionChoices& choices) const {
  const Method& own = model_.methods[method];
  // Calibration does not look inside branches and loops.
  const bool in_floats = is_given_ || model_.signatures[own.signature].internal;
  const bool has_fixed_ranges = model_.calibration.contains(own.signature);
  const std::vector<bool> accumulates = accumulating_values(own);
  const std::vector<bool> outgrows = readers_of_growing_values(own);
  const std::vector<bool> is_cut = sources_of_whole_numbers(own.graph);
  const std::vector<bool> has_quiet_bins = nodes_with_quiet_bins(own.graph);
  for (size_t index = 0; index < own.graph.nodes.size(); ++index) {
    const Node& node = own.graph.nodes[index];
    const int site = sites_->of(method, node);
    const bool unfit = (has_fixed_ranges && outgrows[index]) || is_cut[index] || accumulates[node.outputs[0]];
    Precision& precision = choices.by_site[site] = asked_of(own, node);
    if (overrides_.contains(node.origin.module) || own.recipe.keeps_on_cpu(node)) choices.pinned.insert(site);
    // With an accelerator, the RangePlanner moves these nodes to the CPU, which gives them fp32.
    if (has_quiet_bins[index] && !target_.accelerator && !overrides_.contains(node.origin.module))
      precision = {Activations::kFp32};
    if (!precision.is_integer()) continue;
    if (in_floats || (own.recipe.keeps_in_floats(node) && target_.has_fp16) ||
        (unfit && (target_.has_fp16 || !target_.accelerator))) {
      precision = {target_.accelerator ? Activations::kFp16 : Activations::kFp32};
    } else if (unfit) {
      precision.activations = Activations::kInt16;
    }
  }
}

PrecisionChoices Quantizer::first_choices() {
  PrecisionChoices choices;
  choices.by_site.resize(sites_.emplace(model_).count());
  for (int method = 0; method < std::ssize(model_.methods); ++method) choose_first_precisions(method, choices);
  return choices;
}

Status Quantizer::isolate_outliers(PrecisionChoices& choices) {
  DGN_LET(const auto wide, isolate_outlier_channels(model_, *sites_, samples_, [&](int method, const Node& node) {
            const int site = sites_->of(method, node);
            return choices.by_site[site].activations == Activations::kInt8 && !choices.pinned.contains(site);
          }));
  choices = first_choices();
  for (int method = 0; method < std::ssize(wide); ++method) {
    for (const ValueId id : wide[method]) {
      Activations& activations = choices.by_site[sites_->of(method, id)].activations;
      activations = std::max(activations, Activations::kInt16);
    }
  }
  return {};
}

Result<PrecisionChoices> Quantizer::start() {
  PrecisionChoices choices;
  DGN_TRY(choose_precisions(choices));
  for (; model_.methods.back().audience == Audience::kCalibration; model_.methods.pop_back()) {
    if (!measures()) continue;
    DGN_TRY(limit_divergence(static_cast<int>(model_.methods.size()) - 1, choices));
    meters_.pop_back();
    planners_.pop_back();
    samples_.pop_back();
    findings_.pop_back();
  }
  choices.extra_decibels.resize(model_.methods.size());
  return choices;
}

Status Quantizer::limit_divergence(int method, PrecisionChoices& choices) {
  const Method& whole = model_.methods[method];
  samples_[method].keep_only(Role::kHeldOut);
  if (whole.recipe.most_divergence == 0 || samples_[method].count() == 0) return {};
  AccuracyMeter meter(samples_[method]);
  PrecisionSearch search(planners_[method], meter, choices.pinned, choices.barred, options_.fallback);
  const double least = decibels_of(whole.recipe.most_divergence);
  DGN_LET(const Roundings named, roundings(method, choices));
  DGN_LET(const double at_first, meter.decibels(named, "Measuring accuracy"));
  // If layers must be raised at all, the aim is half the limit (3 dB better), since other text may be harder.
  DGN_TRY(search.reach(least, at_first >= least ? least : least + 3, choices.by_site));
  DGN_LET(const Roundings planned, roundings(method, choices));
  DGN_LET(const double reached, meter.decibels(planned, "Measuring accuracy"));
  divergences_[whole.signature] = std::pow(10, -reached / 10);
  return {};
}

Status Quantizer::read_overrides() {
  for (const Override& given : options_.overrides) {
    DGN_LET(const Precision precision, Precision::parse(given.precision));
    DGN_REQUIRE(precision.activations != Activations::kFp16 || target_.has_fp16 || !target_.accelerator,
                "precision_overrides asks for fp16 in ", given.module, ", which this NPU lacks; use 'w8a16' or 'fp32'");
    DGN_REQUIRE(!is_given_ || !precision.is_integer(),
                "the model is already quantized, and keeps its own scales; leave '", given.precision,
                "' out of precision_overrides");
    DGN_REQUIRE(!precision.hybrid, "'hybrid' is a precision of a whole GPU target, and cannot be given to ",
                given.module);
    // The GPU has one precision throughout, so only an override that needs more accuracy applies, and that runs on the
    // CPU.
    if (!target_.has_integers && (precision.is_integer() || target_.is_fp32())) continue;
    overrides_[given.module] = precision;
  }
  DGN_REQUIRE(!is_given_ || options_.min_sqnr <= 0,
              "the model is already quantized, and keeps its own scales; for min_sqnr, compile the float model");
  return {};
}

Status Quantizer::choose_precisions(PrecisionChoices& choices) {
  DGN_TRY(read_overrides());
  const bool has_integers = target_.precision.is_integer() || std::ranges::any_of(overrides_, [](const auto& entry) {
                              return entry.second.is_integer();
                            });
  const bool calibrates = has_integers && !is_given_;
  if (calibrates) DGN_TRY(expect_calibration());
  if (calibrates) DGN_TRY(prepare_graphs());
  for (Method& method : model_.methods) DGN_TRY(copy_swapped_states(method));

  choices = first_choices();
  const bool rounds_floats = target_.accelerator
                                 ? options_.min_sqnr > 0 && !target_.is_fp32()
                                 : std::ranges::count(choices.by_site, Activations::kFp16, &Precision::activations) > 0;
  if (!has_integers && !is_given_ && !rounds_floats) return {};

  for (const Method& method : model_.methods) {
    DGN_LET(Samples samples, Samples::of({model_, method, target_, runner_}, progress_, fitting(method, calibrates)));
    samples_.push_back(std::move(samples));
  }
  DGN_TRY(expect_held_out_calls());
  findings_.resize(samples_.size());
  if (calibrates && target_.accelerator) DGN_TRY(isolate_outliers(choices));
  const Sites& sites = *sites_;
  if (calibrates && !options_.quick)
    DGN_TRY(equalize(model_, sites, samples_,
                     [&](int method, const Node& node) { return choices.by_site[sites.of(method, node)]; }));
  observations_.resize(sites.count());
  for (int method = 0; method < std::ssize(samples_); ++method) {
    planners_.emplace_back(samples_[method], method, sites, observations_, weights_);
    meters_.emplace_back(samples_[method]);
  }
  if (calibrates && !options_.quick) DGN_TRY(run_gptq(choices));
  for (int method = 0; method < std::ssize(samples_) && calibrates; ++method) {
    if (has_fixed_ranges(method)) DGN_TRY(planners_[method].calibrate(meters_[method]));
  }
  for (int method = 0; method < std::ssize(samples_); ++method) {
    planners_[method].settle(!has_fixed_ranges(method));
    if (model_.methods[method].recipe.has_outliers && target_.has_fp16) keep_outliers_in_floats(method, choices);
    if (model_.methods[method].recipe.has_outliers) widen_weights_at_outliers(method, choices);
    if (calibrates && target_.accelerator && min_sqnr(method) > 0) DGN_TRY(widen_mixed_outputs(method, choices));
    Costs(planners_[method]).avoid_needless_conversions(choices.by_site, choices.pinned);
  }
  return {};
}

bool Quantizer::has_fixed_ranges(int method) const {
  const Recipe& recipe = model_.methods[method].recipe;
  if (recipe.has_outliers && !target_.accelerator) return false;
  return recipe.is_stage() || samples_[method].is_calibration();
}

// Raises the nodes that produce outputs with mixed scales. Boxes in pixels and scores under 1 would share one scale, so
// their concatenation runs in floats. A layer that produces such columns directly gets 16 bits.
Status Quantizer::widen_mixed_outputs(int method, PrecisionChoices& choices) {
  const Planner& planner = planners_[method];
  const Graph& graph = planner.graph();
  DGN_LET(const Tally exact, meters_[method].exact_tally());
  std::vector<bool> is_mixed(graph.values.size());
  for (size_t i = 0; i < model_.methods[method].output_count(); ++i)
    is_mixed[planner.flow().root[graph.outputs[i]]] = exact.has_mixed_scales(i);
  for (int node = static_cast<int>(graph.nodes.size()) - 1; node >= 0; --node) {
    const Node& own = graph.nodes[node];
    Precision& precision = choices.by_site[planner.site(node)];
    if (!is_mixed[own.outputs[0]] || !precision.is_integer() || choices.pinned.contains(planner.site(node))) continue;
    const bool joins = own.op.traits().moved.has(1);
    if (joins && (target_.has_fp16 || options_.fallback)) {
      precision = {target_.has_fp16 ? Activations::kFp16 : Activations::kFp32};
    } else {
      precision.activations = Activations::kInt16;
    }
    for (const ValueId id : own.inputs) {
      const int source = planner.flow().producer[planner.flow().root[id]];
      if (joins && source >= 0 && graph.nodes[source].op.traits().moved.has(1))
        is_mixed[planner.flow().root[id]] = true;
    }
  }
  return {};
}

void Quantizer::keep_outliers_in_floats(int method, PrecisionChoices& choices) const {
  const Planner& planner = planners_[method];
  for (int node = 0; node < std::ssize(planner.graph().nodes); ++node) {
    Precision& precision = choices.by_site[planner.site(node)];
    if (precision.is_integer() && !planner.flow().follows[node] && !choices.pinned.contains(planner.site(node)) &&
        planner.meets_outliers(node, precision.activation_bits()))
      precision = {Activations::kFp16};
  }
}

// Gives 8-bit weights to the layers that meet outliers, since a huge input multiplies the errors of its weights.
void Quantizer::widen_weights_at_outliers(int method, PrecisionChoices& choices) const {
  const Planner& planner = planners_[method];
  for (int node = 0; node < std::ssize(planner.graph().nodes); ++node) {
    Precision& precision = choices.by_site[planner.site(node)];
    if (precision.weight_bits == 4 && !choices.pinned.contains(planner.site(node)) &&
        planner.weight_format(node, precision) && planner.meets_outliers(node, precision.activation_bits()))
      precision = {precision.activations, 8};
  }
}

Status Quantizer::run_gptq(const PrecisionChoices& choices) {
  return weights_.tune(samples_, [&](int method, const Node& node) {
    const auto index = static_cast<int>(&node - model_.methods[method].graph.nodes.data());
    const Precision asked = choices.by_site[sites_->of(method, node)];
    std::vector<Precision> possible = {asked};
    if (min_sqnr(method) > 0 && asked.weight_bits == 4)
      possible.insert(possible.end(), {{asked.activations, 8}, {Activations::kInt16, 4, asked.blocks}});
    std::set<WeightFormat> formats;
    // A head's weight may also be the embedding table, whose rows are best rounded to nearest, so it gets no GPTQ.
    if (asked.weight_bits == 8 && model_.methods[method].recipe.is_sensitive(node)) return formats;
    for (const Precision& precision : possible) {
      if (const auto format = planners_[method].weight_format(index, precision)) formats.insert(*format);
    }
    return formats;
  });
}

}  // namespace dragonet::quantize
