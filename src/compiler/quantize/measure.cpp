#include "compiler/quantize/measure.h"

#include <cmath>

#include "compiler/graph/value_ranges.h"

namespace dragonet::quantize {
namespace {

double ratio_of(double noise, double signal) { return noise == 0 ? 0 : noise / signal; }

}  // namespace

double decibels_of(double noise_ratio) { return -10 * std::log10(noise_ratio); }

double noise_ratio(const Tensor& exact, const Tensor& rounded) {
  return std::pow(10, -compare(exact.view(), rounded.view(), true).decibels / 10);
}

Tally::Tally(const Method& method) {
  for (size_t i = 0; i < method.output_count(); ++i)
    sums_.push_back({i, is_float(method.graph.type(method.graph.outputs[i]).dtype)});
  if (std::ranges::any_of(sums_, &Sums::is_float))
    std::erase_if(sums_, [](const Sums& sums) { return !sums.is_float; });
}

void Tally::add(const Tensors& exact, const Tensors& rounded) {
  for (Sums& sums : sums_) {
    const TensorView want = exact[sums.output].view();
    const TensorView got = rounded[sums.output].view();
    for (int64_t i = 0, count = want.type.elements(); i < count; ++i) {
      const double value = want.get(i);
      // A result of another shape has all of its values wrong.
      const double other = want.type == got.type ? got.get(i) : 0;
      if (!std::isfinite(value)) continue;
      sums.signal += sums.is_float ? value * value : 1;
      sums.noise += !sums.is_float ? (value != other ? 1 : 0)
                                   : (std::isfinite(other) ? (value - other) * (value - other) : kInfinity);
    }
  }
}

// For integers it is the square of the share that differ, as in accuracy.h.
double Tally::Sums::ratio() const { return std::pow(ratio_of(noise, signal), is_float ? 1 : 2); }

double Tally::worst() const {
  double worst = 0;
  for (const Sums& sums : sums_) worst = std::max(worst, sums.ratio());
  return worst;
}

double Tally::total() const {
  double total = 0;
  for (const Sums& sums : sums_) total += sums.ratio();
  return total;
}

void Meter::remember(int64_t first, std::vector<Tensors> exact) {
  constexpr int64_t kMostKeptBytes = int64_t{100} << 20;
  for (const Tensors& call : exact) {
    for (const Tensor& tensor : call) kept_bytes_ += tensor.bytes.size();
  }
  if (kept_bytes_ <= kMostKeptBytes) exact_[first] = std::move(exact);
}

Result<double> Meter::decibels(const Roundings& roundings, const std::string& stage) {
  for (const auto& [earlier, result] : measured_) {
    if (earlier == roundings) return result;
  }
  Tally tally(samples_.tracer().method);
  DGN_TRY(samples_.for_each_batch([&](std::vector<Tracer::Call>& calls, int64_t first) -> Status {
    DGN_LET(const auto exact,
            exact_.contains(first) ? exact_[first] : samples_.trace(stage, calls, {}, first, samples_.count()));
    if (!exact_.contains(first)) remember(first, exact);
    for (Tracer::Call& call : calls) call.roundings = &roundings;
    DGN_LET(const auto rounded, samples_.trace(stage, calls, {}, first, samples_.count()));
    for (size_t i = 0; i < calls.size(); ++i) tally.add(exact[i], rounded[i]);
    return {};
  }));
  return measured_.emplace_back(roundings, decibels_of(tally.worst())).second;
}

Result<std::vector<Agreement>> agreement_by_node(const Samples& samples, const Tensors& inputs,
                                                 const Roundings& roundings) {
  const std::vector<bool> masks = tolerates_saturation(samples.tracer().method.graph);
  const std::array calls = {Tracer::Call{inputs}, Tracer::Call{inputs, &roundings}};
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
