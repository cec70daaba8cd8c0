#include "compiler/ranges/remedies.h"

#include <cmath>

#include "base/log.h"
#include "compiler/ranges/guards.h"
#include "compiler/trial/choices.h"

namespace dragonet::ranges {
namespace {

// The simulation aims at 35 dB, since the accelerator adds further errors and must still give 30 dB.
constexpr double kAimDecibels = 35;
// A remedy must gain this many decibels, so that noise which builds up everywhere moves no node by chance.
constexpr double kLeastGain = 10;

class Remedies {
 public:
  Remedies(const Tracer& tracer, Graph& graph, const NoiseJudge& judge, Moves moves, Assignment& assignment)
      : tracer_(tracer),
        graph_(graph),
        judge_(judge),
        moves_(moves),
        assignment_(assignment),
        readers_(readers_of(graph)),
        producers_(producers_of(graph)),
        was_moved_(graph.nodes.size()) {}

  // Treats one stress input. `findings` may predate an earlier remedy, in which case they are measured again.
  Status apply(const StressInput& stress, bool is_example, Findings findings) {
    if (!findings.is_valid || (stress.needs_earlier_move && std::ranges::count(was_moved_, true) == 0)) return {};
    const auto is_nan = [&](ValueId id) { return std::isnan(findings.extremes[id].high); };
    // If the exact outputs overflow fp16, the call is right to fail. A NaN shows that a made-up input makes no sense.
    if (stress.kind != StressInput::kOrdinary ? !has_representable_outputs(graph_, findings)
                                              : !is_example && std::ranges::any_of(graph_.outputs, is_nan))
      return {};
    if (violations(stress, findings, assignment_).empty() && decibels(stress, findings) >= kAimDecibels) return {};
    if (has_changed_) {
      DGN_LET(findings, survey_with(stress, assignment_));
    }
    if (stress.kind == StressInput::kOrdinary && moves_ != Moves::kNone) DGN_TRY(move_overflows(stress, findings));
    if (findings.is_valid && violations(stress, findings, assignment_).empty())
      DGN_TRY(try_precise_formulas(stress, findings));
    return moves_ == Moves::kAny && findings.is_valid ? try_moving(stress, std::move(findings)) : Status();
  }

 private:
  int index_of(const Node* node) const { return static_cast<int>(node - graph_.nodes.data()); }
  Fp16Form form(int index) const { return tracer_.target.accelerator->fp16_form(graph_, graph_.nodes[index]); }

  Result<Findings> survey_with(const StressInput& stress, const Assignment& assignment) const {
    DGN_LET(auto findings, survey(tracer_, {&stress, 1}, roundings_of(graph_, assignment.accelerated)));
    return std::move(findings[0]);
  }

  // An ordinary input must stay within half the range, to leave room for similar inputs.
  std::vector<RangeViolation> violations(const StressInput& stress, const Findings& findings,
                                         const Assignment& assignment) const {
    auto found =
        find_violations(graph_, assignment, findings, kGuardedMost / (stress.kind == StressInput::kOrdinary ? 2 : 1));
    // The sine of a huge signal is noise however it is computed.
    std::erase_if(found, [&](const RangeViolation& violation) {
      return stress.kind == StressInput::kExtreme && graph_.nodes[violation.node].op.traits().is_periodic;
    });
    return found;
  }

  double decibels(const StressInput& stress, const Findings& findings) const {
    if (stress.kind == StressInput::kExtreme) return kInfinity;
    const std::vector<double> each = judge_.at_own_level(stress, findings);
    return each.empty() ? kInfinity : std::ranges::min(each);
  }

  static bool is_mended(double before, double after) {
    return after >= std::max(kAimDecibels - 5, before + kLeastGain);
  }

  void adopt(Assignment trial) {
    for (size_t i = 0; i < was_moved_.size(); ++i)
      was_moved_[i] = was_moved_[i] || trial.accelerated[i] != assignment_.accelerated[i];
    assignment_ = std::move(trial);
    has_changed_ = true;
  }

  // Moves the nodes that overflow on an ordinary input to the CPU, whatever that costs.
  Status move_overflows(const StressInput& stress, Findings& findings) {
    Assignment trial = assignment_;
    // This repeats, since a value that the CPU now produces may be too large for its reader on the accelerator.
    for (bool found = true; found;) {
      found = false;
      for (const RangeViolation& violation : violations(stress, findings, trial)) {
        if (violation.is_overflow) trial.refuse(violation.node, cat("on ", stress.name, " ", violation.reason));
        found |= violation.is_overflow;
      }
    }
    if (trial.accelerated == assignment_.accelerated) return {};
    adopt(std::move(trial));
    DGN_LET(findings, survey_with(stress, assignment_));
    return {};
  }

  // Returns the nodes whose results are much less accurate than their operands. If there are none, returns the
  // producers of the inaccurate outputs.
  NodeIds suspects(const StressInput& stress, const Findings& findings) const {
    // A single rounding to fp16 gives a little more than this.
    constexpr double kRoundedDecibels = 60;
    constexpr double kSharpDrop = 15;
    NodeIds found;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      double given = kRoundedDecibels;
      for (const ValueId id : node.inputs) given = std::min(given, findings.decibels[id]);
      if (findings.decibels[node.outputs[0]] < std::min(kAimDecibels, given - kSharpDrop)) found.push_back(index);
    }
    if (!found.empty()) return found;
    const ValueIds results = traced_results(graph_);
    const std::vector<double> each = judge_.at_own_level(stress, findings);
    for (size_t k = 0; k < results.size(); ++k) {
      if (each[k] < kAimDecibels && producers_[results[k]] != nullptr)
        found.push_back(index_of(producers_[results[k]]));
    }
    return found;
  }

  // Moves `seeds` to the CPU. For a seed that is already there, which is called starved, it moves the nodes that feed
  // it. It also moves the nodes that serve only the moved ones, back to the last matmul or reduction, and the nodes
  // that would have to read tiny values from them.
  void move_region(const NodeIds& seeds, const std::string& reason, const Findings& findings, Assignment& trial) const {
    std::vector<bool> in_region(graph_.nodes.size());
    std::vector<bool> is_starved(graph_.nodes.size());
    for (const int index : seeds) (trial.accelerated[index] ? in_region : is_starved)[index] = true;
    for (auto index = static_cast<int>(graph_.nodes.size()); index-- > 0;) {
      const Node& node = graph_.nodes[index];
      const ValueId result = node.outputs[0];
      if (!is_float(graph_.type(result).dtype) && !in_region[index]) continue;
      const auto& readers = readers_[result];
      const bool feeds_starved = std::ranges::any_of(readers, [&](int reader) { return is_starved[reader]; });
      const bool reduces = !node.inputs.empty() && !node.op.traits().moved.has(0) &&
                           graph_.type(node.inputs[0]).elements() > graph_.type(result).elements();
      const bool serves_only_region =
          !node.op.traits().is_matmul && !reduces &&
          std::ranges::any_of(readers, [&](int reader) { return in_region[reader]; }) &&
          std::ranges::none_of(readers, [&](int reader) { return trial.accelerated[reader]; });
      if (!trial.accelerated[index]) {
        is_starved[index] = is_starved[index] || feeds_starved;
      } else if (in_region[index] || feeds_starved || serves_only_region) {
        in_region[index] = true;
        trial.refuse(index, reason);
      }
    }
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const auto is_tiny = [&](ValueId id) {
        return findings.is_tiny[id] && producers_[id] != nullptr && in_region[index_of(producers_[id])];
      };
      if (!trial.accelerated[index] || std::ranges::none_of(graph_.nodes[index].inputs, is_tiny)) continue;
      in_region[index] = true;
      trial.refuse(index, reason);
    }
  }

  Status try_precise_formulas(const StressInput& stress, Findings& findings) {
    const double before = decibels(stress, findings);
    if (before >= kAimDecibels) return {};
    Assignment region = assignment_;
    move_region(suspects(stress, findings), "", findings, region);
    // A function that is fused into a layer lies just outside the region.
    const auto is_in_region = [&](int index) { return !region.accelerated[index]; };
    std::vector<Node*> changed;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      Node& node = graph_.nodes[index];
      if (assignment_.accelerated[index] && !node.safeguards.precise && form(index).error_step > 0 &&
          (is_in_region(index) || std::ranges::any_of(readers_[node.outputs[0]], is_in_region)))
        changed.push_back(&node);
    }
    if (changed.empty()) return {};
    for (Node* node : changed) node->safeguards.precise = true;
    DGN_LET(Findings after, survey_with(stress, assignment_));
    const bool helps = after.is_valid && decibels(stress, after) >= before + kLeastGain / 2;
    for (Node* node : changed) node->safeguards.precise = helps;
    if (helps) findings = std::move(after);
    has_changed_ |= helps;
    return {};
  }

  // Returns, for each node, whether it is delicate or feeds only delicate nodes. A delicate node is one that fp16
  // serves badly at any scale: it has a limited domain, converts integers, or produces NaN.
  std::vector<bool> leads_to_delicate(const Findings& findings) const {
    std::vector<bool> leads = was_moved_;
    for (auto index = static_cast<int>(graph_.nodes.size()); index-- > 0;) {
      const Node& node = graph_.nodes[index];
      const auto& readers = readers_[node.outputs[0]];
      const bool converts = node.inputs.size() == 1 && !is_float(graph_.type(node.inputs[0]).dtype);
      const bool is_delicate = form(index).domain || converts || std::isnan(findings.extremes[node.outputs[0]].high);
      const auto is_on_the_way = [&](int reader) {
        return leads[reader] && (was_moved_[reader] || !graph_.nodes[reader].op.traits().is_matmul);
      };
      leads[index] = leads[index] || (is_delicate && !node.op.traits().is_matmul) ||
                     (!readers.empty() && std::ranges::all_of(readers, is_on_the_way));
    }
    return leads;
  }

  // Returns whether the moves in `trial` cost little enough. The less likely the input, the less speed it is worth.
  bool is_affordable(const StressInput& stress, const Findings& findings, const Assignment& trial) const {
    const std::vector<bool> leads = leads_to_delicate(findings);
    double work = 0;
    bool has_delicate = false;
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      if (trial.accelerated[i] == assignment_.accelerated[i]) continue;
      const bool is_matmul = graph_.nodes[i].op.traits().is_matmul;
      if (is_matmul && !leads[i] && stress.kind != StressInput::kOrdinary) return false;
      // A spectrogram before a logarithm is wrong for any quiet sound, so it moves whatever its size.
      const bool is_free = stress.kind == StressInput::kOrdinary ? !is_matmul || leads[i]
                                                                 : stress.kind == StressInput::kUnusual && leads[i];
      work += is_free ? 0 : graph_.work(graph_.nodes[i]);
      has_delicate |= leads[i];
    }
    constexpr int64_t kMostAddedPartitions = 4;
    const int64_t added = std::ssize(partition(graph_, trial)) - std::ssize(partition(graph_, assignment_));
    return work <= kCheapWork && (stress.kind == StressInput::kOrdinary || added <= kMostAddedPartitions) &&
           (stress.kind != StressInput::kExtreme || has_delicate);
  }

  // Moves more nodes in each round, and keeps the moves only if the stress input then comes out right.
  Status try_moving(const StressInput& stress, Findings findings) {
    constexpr int kMostRounds = 4;
    const double before = decibels(stress, findings);
    const bool had_violations = !violations(stress, findings, assignment_).empty();
    if (!had_violations && before >= kAimDecibels) return {};
    Assignment trial = assignment_;
    std::optional<Assignment> without_violations;
    for (int round = 0; round < kMostRounds; ++round) {
      const std::vector<bool> earlier = trial.accelerated;
      const std::vector<RangeViolation> found = violations(stress, findings, trial);
      for (const RangeViolation& violation : found) {
        const std::string reason = cat("on ", stress.name, " ", violation.reason);
        if (violation.is_overflow) trial.refuse(violation.node, reason);
        if (!violation.is_overflow && trial.accelerated[violation.node])
          move_region({violation.node}, reason, findings, trial);
      }
      if (found.empty())
        move_region(suspects(stress, findings), cat("on ", stress.name, " fp16 loses its result's digits"), findings,
                    trial);
      if (trial.accelerated == earlier || !is_affordable(stress, findings, trial)) break;
      DGN_LET(findings, survey_with(stress, trial));
      if (!findings.is_valid) break;
      if (!violations(stress, findings, trial).empty()) continue;
      const double after = decibels(stress, findings);
      if (had_violations && !without_violations) without_violations = trial;
      if (!is_mended(had_violations ? -kInfinity : before, after)) continue;
      log_line(cat("Moving nodes to the CPU gives ", after, " dB on ", stress.name));
      adopt(std::move(trial));
      return {};
    }
    // A noisy result is still better than a refused call.
    if (without_violations) adopt(std::move(*without_violations));
    return {};
  }

  const Tracer& tracer_;
  Graph& graph_;
  const NoiseJudge& judge_;
  Moves moves_;
  Assignment& assignment_;
  std::vector<std::vector<int>> readers_;
  std::vector<const Node*> producers_;
  std::vector<bool> was_moved_;  // By node: an earlier remedy moved it to the CPU.
  bool has_changed_ = false;
};

}  // namespace

Result<std::vector<double>> apply_remedies(const Tracer& tracer, Graph& graph,
                                           std::span<const StressInput> stress_inputs, Moves moves,
                                           Assignment& assignment) {
  DGN_LET(auto findings, survey(tracer, stress_inputs, roundings_of(graph, assignment.accelerated)));
  std::vector<double> peaks = ordinary_peaks(graph, stress_inputs, findings);
  const NoiseJudge judge(graph, stress_inputs, findings);
  Remedies remedies(tracer, graph, judge, moves, assignment);
  for (size_t i = 0; i < stress_inputs.size(); ++i)
    DGN_TRY(remedies.apply(stress_inputs[i], i == 0, std::move(findings[i])));
  return peaks;
}

}  // namespace dragonet::ranges
