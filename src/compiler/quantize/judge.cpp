#include "compiler/quantize/judge.h"

#include <cmath>

namespace dragonet::quantize {
namespace {

double log_of_summed_exponentials(std::span<const float> logits) {
  const float peak = *std::ranges::max_element(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - peak);
  return peak + std::log(sum);
}

double divergence_of(std::span<const float> exact, std::span<const float> rounded) {
  const double exact_offset = log_of_summed_exponentials(exact);
  const double rounded_offset = log_of_summed_exponentials(rounded);
  double sum = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    const double logarithm = exact[i] - exact_offset;
    if (logarithm > -kInfinity) sum += std::exp(logarithm) * (logarithm - (rounded[i] - rounded_offset));
  }
  return std::isnan(sum) ? kInfinity : std::max(sum, 0.0);
}

}  // namespace

ErrorMetric::ErrorMetric(const Method& method) {
  if (!method.recipe.is_stage()) tally_.emplace(method.graph);
}

void ErrorMetric::add(const Tensors& exact, const Tensors& rounded) {
  if (tally_) {
    tally_->add(exact, rounded);
    return;
  }
  const auto width = static_cast<size_t>(exact[0].type.shape.back());
  for (size_t first = 0; std::cmp_less(first, exact[0].type.elements()); first += width, ++rows_)
    divergence_ +=
        divergence_of({exact[0].view().as<float>() + first, width}, {rounded[0].view().as<float>() + first, width});
}

}  // namespace dragonet::quantize
