#include "compiler/quantize/measure.h"

#include <cmath>

#include "compiler/graph/value_ranges.h"
#include "compiler/quantize/judge.h"

namespace dragonet::quantize {

double noise_ratio(const Tensor& exact, const Tensor& rounded) {
  return std::pow(10, -compare(exact.view(), rounded.view(), true).decibels / 10);
}

void AccuracyMeter::remember(int64_t first, std::vector<Tensors> exact) {
  constexpr int64_t kMostKeptBytes = int64_t{100} << 20;
  for (const Tensors& call : exact) {
    for (const Tensor& tensor : call) kept_bytes_ += tensor.bytes.size();
  }
  if (kept_bytes_ <= kMostKeptBytes) exact_[first] = std::move(exact);
}

Result<std::vector<Tensors>> AccuracyMeter::exact_results(std::span<const Tracer::Call> calls, int64_t first,
                                                          const std::string& stage) {
  if (exact_.contains(first)) return exact_[first];
  DGN_LET(auto exact, samples_.trace(stage, calls, {}, first, samples_.count()));
  remember(first, exact);
  return exact;
}

Result<Tally> AccuracyMeter::exact_tally() {
  Tally tally(samples_.tracer().method.graph);
  DGN_TRY(samples_.for_each_batch([&](std::span<const Tracer::Call> calls, int64_t first) -> Status {
    DGN_LET(const auto exact, exact_results(calls, first, "Calibrating"));
    for (const Tensors& results : exact) tally.add(results, results);
    return {};
  }));
  return tally;
}

Result<double> AccuracyMeter::decibels(const Roundings& roundings, const std::string& stage) {
  // By chance, a single call is sometimes this many decibels worse than many calls together.
  constexpr double kExampleSlack = 3;
  for (const auto& [earlier, result] : measured_) {
    if (earlier == roundings) return result;
  }
  const ErrorMetric empty(samples_.tracer().method);
  std::map<Role, ErrorMetric> errors;
  DGN_TRY(samples_.for_each_batch([&](std::vector<Tracer::Call>& calls, int64_t first) -> Status {
    DGN_LET(const auto exact, exact_results(calls, first, stage));
    for (size_t i = 0; i < calls.size(); ++i) calls[i] = {calls[i].inputs, &roundings, &exact[i]};
    DGN_LET(const auto rounded, samples_.trace(stage, calls, {}, first, samples_.count()));
    for (int64_t i = 0; i < std::ssize(calls); ++i)
      errors.try_emplace(samples_.role(first + i), empty).first->second.add(exact[i], rounded[i]);
    return {};
  }));
  double worst = kInfinity;
  for (const auto& [role, tally] : errors)
    worst = std::min(worst, decibels_of(tally.worst()) + (role == Role::kExample ? kExampleSlack : 0));
  return measured_.emplace_back(roundings, worst).second;
}

Result<std::vector<Agreement>> agreement_by_node(const Samples& samples, const Tensors& inputs,
                                                 const Roundings& roundings) {
  const std::vector<bool> masks = tolerates_saturation(samples.tracer().method.graph);
  const std::array calls = {Tracer::Call{inputs},
                            Tracer::Call{.inputs = inputs, .roundings = &roundings, .chooses_as_first = true}};
  std::vector<Agreement> agreements;
  DGN_TRY(samples.trace("Measuring layers", calls, [&](const Node* node, std::span<const Tensors> values) {
    if (node == nullptr) return Status();
    const ValueId id = node->outputs[0];
    agreements.push_back(compare(values[0][id].view(), values[1][id].view(), masks[id]));
    return Status();
  }));
  return agreements;
}

}  // namespace dragonet::quantize
