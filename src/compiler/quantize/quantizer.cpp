// The part of Quantizer that the compile's loop calls in each round, to raise precisions and annotate the graphs.
#include "compiler/quantize/quantizer.h"

#include <cmath>

#include "compiler/quantize/given_scales.h"
#include "compiler/quantize/search.h"
#include "ops/quantized.h"

namespace dragonet::quantize {

Quantizer::Quantizer(Model& model, const Target& target, const CompileOptions& options, const Runner& runner,
                     const Progress& progress)
    : model_(model),
      target_(target),
      options_(options),
      runner_(runner),
      progress_(progress),
      is_given_(comes_quantized(model)) {}

double Quantizer::min_sqnr(int method) const {
  // Below this, a classifier's top class often changes, and other results are visibly noisy.
  constexpr double kDefaultDecibels = 15;
  if (model_.methods[method].recipe.is_stage()) return 0;
  if (options_.min_sqnr >= 0) return options_.min_sqnr;
  return is_given_ ? 0 : kDefaultDecibels;
}

std::string Quantizer::reason_for_fp32(int method, int node, const PrecisionChoices& choices) const {
  const int site = sites_->of(method, model_.methods[method].graph.nodes[node]);
  if (choices.by_site[site].activations != Activations::kFp32 || target_.is_fp32()) return "";
  if (const auto found = choices.reasons_to_leave.find(site); found != choices.reasons_to_leave.end())
    return found->second;
  return choices.pinned.contains(site) ? "precision_overrides keeps it in fp32" : "min_sqnr needs it in fp32";
}

bool Quantizer::raise(int method, int node, const std::string& reason, PrecisionChoices& choices) const {
  const Node& own = model_.methods[method].graph.nodes[node];
  const int site = sites_->of(method, own);
  Precision& precision = choices.by_site[site];
  if (!measures() || planners_[method].is_on_cpu(own)) return false;
  const bool follows = planners_[method].flow().follows[node];
  if (!own.quantization || own.op.as<ops::FakeQuantize>() != nullptr || precision.activations == Activations::kFp32) {
    leave_in_fp32(method, node, reason, choices);
    return false;
  }
  if (is_given_ || follows) {
    choices.barred.insert(site);
  } else if (own.quantization->weight && own.quantization->weight->bits == 4) {
    precision = {precision.activations, 8};
  } else if (precision.activations == Activations::kInt8) {
    precision.activations = Activations::kInt16;
  } else {
    precision = {target_.has_fp16 ? Activations::kFp16 : Activations::kFp32};
  }
  return target_.has_fp16 || (precision.is_integer() && !choices.barred.contains(site));
}

void Quantizer::leave_in_fp32(int method, int node, const std::string& reason, PrecisionChoices& choices) const {
  if (!measures() || planners_[method].is_on_cpu(model_.methods[method].graph.nodes[node])) return;
  const int site = planners_[method].site(node);
  choices.by_site[site] = {Activations::kFp32};
  if (!reason.empty()) choices.reasons_to_leave.emplace(site, reason);
}

Result<Roundings> Quantizer::roundings(int method, const PrecisionChoices& choices) const {
  if (!is_given_) return planners_[method].plan(choices.by_site, choices.barred);
  return adopt_given_scales(model_, model_.methods[method].graph, target_, [&](int node) {
    const int site = planners_[method].site(node);
    return choices.barred.contains(site) ||
           (target_.accelerator && choices.by_site[site].activations == Activations::kFp32);
  });
}

Status Quantizer::annotate(const PrecisionChoices& choices) {
  for (int method = 0; method < std::ssize(samples_); ++method) {
    DGN_LET(const Roundings planned, roundings(method, choices));
    for (size_t i = 0; i < planned.size(); ++i)
      model_.methods[method].graph.nodes[i].quantization = planned[i].integers;
  }
  return {};
}

Result<bool> Quantizer::reach_min_sqnr(PrecisionChoices& choices) {
  // The simulation of an accelerator is close but not exact, so the search aims 1 dB higher.
  const double margin = target_.accelerator ? 1 : 0;
  const Precisions before = choices.by_site;
  for (int method = 0; method < std::ssize(samples_); ++method) {
    if (min_sqnr(method) == 0) continue;
    const schema::Method& signature = model_.signatures[model_.methods[method].signature];
    PrecisionSearch search(planners_[method], meters_[method], choices.pinned, choices.barred, options_.fallback);
    const double least = min_sqnr(method) + choices.extra_decibels[method];
    DGN_LET(const double reached, search.reach(least, least + margin, choices.by_site));
    if (reached >= least) continue;
    return fail(
        ErrorCode::kUnsupported, signature.name, " reaches ",
        describe_decibels(reached - choices.extra_decibels[method]), " at most, and min_sqnr is ", min_sqnr(method),
        options_.min_sqnr < 0 ? " by default; lower it, or pass 0 to accept any accuracy" : "; lower it",
        choices.pinned.empty() ? "" : ", loosen precision_overrides",
        options_.fallback || !target_.accelerator ? ""
                                                  : ", or pass fallback=True to let layers run in fp32 on the CPU");
  }
  return choices.by_site != before;
}

Result<bool> Quantizer::account_for_shortfall(int method, const schema::Check& check, PrecisionChoices& choices) {
  // Both figures come from one call and are rounded down, so a gap of this many decibels may be chance.
  constexpr double kChance = 2;
  if (!measures() || samples_[method].count() == 0) return false;
  const auto* real = check.sqnr_db.as<int64_t>();
  const auto* predicted = check.predicted_db.as<int64_t>();
  const auto gap = static_cast<double>(real != nullptr && predicted != nullptr ? *predicted - *real : 0);
  findings_[method].shortfall = gap > kChance ? gap : 0;
  if (min_sqnr(method) == 0 || findings_[method].shortfall == 0) return false;
  DGN_LET(const Roundings planned, roundings(method, choices));
  DGN_LET(const double simulated, meters_[method].decibels(planned, "Measuring accuracy"));
  if (simulated - findings_[method].shortfall >= min_sqnr(method)) return false;
  // The simulation computes functions exactly, so those that the backend approximates are the first suspects.
  bool raised = false;
  for (int node = 0; node < std::ssize(planned); ++node) {
    const int site = planners_[method].site(node);
    const auto form = planners_[method].form(node, choices.by_site[site]);
    const bool can_rise = target_.has_fp16 || choices.by_site[site].activations == Activations::kInt8;
    if (!planned[node].integers || !form || !form->approximates || !can_rise || choices.pinned.contains(site)) continue;
    raised |= raise(method, node, "", choices);
  }
  if (!raised)
    choices.extra_decibels[method] = std::max(findings_[method].shortfall, choices.extra_decibels[method] + 1);
  return true;
}

}  // namespace dragonet::quantize
