#include "compiler/ranges/survey.h"

#include <cmath>

#include "compiler/graph/value_ranges.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/choices.h"
#include "compiler/trial/selections.h"

namespace dragonet::ranges {
namespace {

// Returns whether every element of a float tensor passes a guard.
bool is_within(const TensorView& tensor, const Guard& guard) {
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) {
    const double value = guard.by_magnitude ? std::fabs(tensor.get(i)) : tensor.get(i);
    if (!(value >= guard.allowed.low && value <= guard.allowed.high)) return false;
  }
  return true;
}

// Surveys a few stress inputs together. The list of calls has all the exact runs first, and then the fp16 runs.
class Batch {
 public:
  Batch(const Tracer& tracer, std::span<const StressInput> stress_inputs, const Roundings& roundings)
      : tracer_(tracer), graph_(tracer.method.graph), count_(stress_inputs.size()), is_rounded_(!roundings.empty()) {
    for (const StressInput& stress : stress_inputs) calls_.push_back({stress.inputs});
    for (size_t i = 0; i < count_ && is_rounded_; ++i) calls_.push_back({stress_inputs[i].inputs, &roundings});
    const size_t values = graph_.values.size();
    findings_.assign(count_, {true, std::vector<Extremes>(values), std::vector(values, kInfinity),
                              std::vector<bool>(values), std::vector<bool>(graph_.nodes.size())});
  }

  Result<std::vector<Findings>> run() {
    DGN_LET(auto results, tracer_.run_together(calls_, [&](const Node* node, std::span<Tensors> values) {
      for (size_t i = 0; i < count_; ++i)
        watch(node, values[i], is_rounded_ ? &values[count_ + i] : nullptr, findings_[i]);
      return Status();
    }));
    for (size_t i = 0; i < count_ && is_rounded_; ++i) {
      findings_[i].exact = std::move(results[i]);
      findings_[i].rounded = std::move(results[count_ + i]);
    }
    return std::move(findings_);
  }

 private:
  void watch(const Node* node, const Tensors& exact, Tensors* rounded, Findings& findings) const {
    // Elements this small are spaced 2^-24 apart in fp16, which gives noise 35 dB below 2^-20.
    constexpr double kTinyPeak = 0x1p-18;
    if (node != nullptr && rounded != nullptr) {
      const std::optional<Guard> domain = tracer_.target.first_choice().fp16_form(graph_, *node).domain;
      findings.leaves_domain[node - graph_.nodes.data()] =
          domain && !is_within(exact[node->inputs[domain->operand]].view(), *domain);
      if (selections_.has(static_cast<int>(node - graph_.nodes.data())) || is_tie(*node, exact, *rounded, findings))
        (*rounded)[node->outputs[0]] = exact[node->outputs[0]];
    }
    for (const ValueId id : node != nullptr ? node->outputs : graph_.inputs) {
      const Extremes& extremes = findings.extremes[id] = extremes_of(exact[id].view());
      findings.is_tiny[id] = extremes.magnitude() > 0 && extremes.magnitude() < kTinyPeak;
      if (rounded != nullptr)
        findings.decibels[id] = compare(exact[id].view(), (*rounded)[id].view(), graph_.values[id].is_mask).decibels;
    }
  }

  // Returns whether a decision may differ only because its operands tie, which is no fault of fp16's range.
  bool is_tie(const Node& node, const Tensors& exact, const Tensors& rounded, const Findings& findings) const {
    constexpr double kSoundDecibels = 30;
    const ValueId result = node.outputs[0];
    if (node.op.traits().decision == ops::Decision::kNone || exact[result].type != rounded[result].type ||
        std::ranges::any_of(node.inputs, [&](ValueId id) { return findings.decibels[id] < kSoundDecibels; }))
      return false;
    // Whole numbers differ by at least 1, and so never tie by chance.
    const auto is_whole = [&](ValueId id) { return graph_.is_constant(id) || holds_whole_numbers(exact[id].view()); };
    if (!is_choice(graph_, node) && std::ranges::all_of(node.inputs, is_whole)) return false;
    // A threshold that fp16 cannot hold changes many of a comparison's results, and ties change few.
    const double share = std::pow(10, -compare(exact[result].view(), rounded[result].view()).decibels / 20);
    return is_choice(graph_, node) || share <= 0.1 || share * static_cast<double>(exact[result].type.elements()) < 1.5;
  }

  const Tracer& tracer_;
  const Graph& graph_;
  Selections selections_{graph_};
  size_t count_;
  bool is_rounded_;
  std::vector<Tracer::Call> calls_;
  std::vector<Findings> findings_;
};

// A batch that fails is halved until the stress inputs that the model refuses are found.
Status survey_batch(const Tracer& tracer, std::span<const StressInput> stress_inputs, const Roundings& roundings,
                    std::vector<Findings>& all) {
  Result<std::vector<Findings>> findings = Batch(tracer, stress_inputs, roundings).run();
  if (findings.ok()) {
    std::ranges::move(*findings, std::back_inserter(all));
    return {};
  }
  if (findings.error().code() == ErrorCode::kCancelled) return findings.error();
  if (stress_inputs.size() == 1) {
    all.emplace_back();
    return {};
  }
  DGN_TRY(survey_batch(tracer, stress_inputs.first(stress_inputs.size() / 2), roundings, all));
  return survey_batch(tracer, stress_inputs.subspan(stress_inputs.size() / 2), roundings, all);
}

}  // namespace

Result<std::vector<Findings>> survey(const Tracer& tracer, std::span<const StressInput> stress_inputs,
                                     const Roundings& roundings) {
  // A loop or a size that depends on the data could take unlimited time or memory on a made-up input.
  Runner runner = tracer.runner;
  runner.settings.max_loop_rounds = kMostLoopRounds;
  if (tracer.method.graph.is_dynamic()) runner.settings.max_memory = int64_t{2} << 30;
  const Tracer bounded{tracer.model, tracer.method, tracer.target, runner};
  const auto at_once = static_cast<size_t>(std::max<int64_t>(tracer.calls_at_once() / (roundings.empty() ? 1 : 2), 1));
  std::vector<Findings> all;
  for (size_t first = 0; first < stress_inputs.size(); first += at_once)
    DGN_TRY(survey_batch(bounded, stress_inputs.subspan(first, std::min(at_once, stress_inputs.size() - first)),
                         roundings, all));
  return all;
}

std::vector<double> ordinary_peaks(const Graph& graph, std::span<const StressInput> stress_inputs,
                                   std::span<const Findings> findings) {
  std::vector<double> peaks(graph.values.size());
  for (size_t i = 0; i < findings.size(); ++i) {
    if (stress_inputs[i].kind != StressInput::kOrdinary || !findings[i].is_valid) continue;
    for (size_t id = 0; id < peaks.size(); ++id) {
      const Extremes& own = findings[i].extremes[id];
      const double peak = graph.values[id].is_mask ? own.high : own.magnitude();
      if (std::isfinite(peak)) peaks[id] = std::max(peaks[id], peak);
    }
  }
  return peaks;
}

}  // namespace dragonet::ranges
