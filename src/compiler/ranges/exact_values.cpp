#include "compiler/ranges/exact_values.h"

#include <set>

#include "compiler/graph/spectra.h"
#include "compiler/graph/state_flow.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/ranges/stress_inputs.h"
#include "ops/creation.h"

namespace dragonet::ranges {
namespace {

class ExactValueFinder {
 public:
  explicit ExactValueFinder(const Method& method)
      : method_(method), graph_(method.graph), bounds_(initial_bounds(graph_)), reasons_(graph_.nodes.size()) {
    for (size_t i = 0; i < method.example.size(); ++i) {
      if (is_padding_mask(method, i)) bounds_[graph_.inputs[i]] = ops::kZeroToOne;
    }
    for (const Node& node : graph_.nodes) {
      const ops::Interval result = bound_result(graph_, node, operand_bounds(node, bounds_));
      for (const ValueId id : node.outputs) bounds_[id] = result;
    }
  }

  std::vector<std::string> find(std::span<const double> peaks) {
    find_large_whole_numbers();
    find_angles();
    find_running_sums(peaks);
    find_spectra();
    find_random_draws();
    return reasons_;
  }

 private:
  bool is_real(ValueId id) const { return is_float(graph_.type(id).dtype); }

  void find_large_whole_numbers() {
    const std::vector<bool> whole = whole_values(graph_);
    // A number that is rounded from an unbounded float has no more digits than that float had, so it does not count.
    std::vector<bool> is_large(graph_.values.size());
    for (const Node& node : graph_.nodes) {
      const ValueId id = node.outputs[0];
      const bool has_large_operand = std::ranges::any_of(node.inputs, [&](ValueId input) { return is_large[input]; });
      is_large[id] = is_real(id) && whole[id] && bounds_[id].magnitude() > kLargestExactWhole &&
                     (bounds_[id].is_finite() || has_large_operand);
    }
    // Large numbers are tracked forwards through the nodes that pass them on, and then backwards from where they must
    // be exact.
    for (const Node& node : graph_.nodes) {
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (passes_on(node, i) && is_large[node.inputs[i]]) is_large[node.outputs[0]] = true;
      }
    }
    std::vector<bool> must_be_exact(graph_.values.size());
    for (const ValueId id : graph_.outputs) must_be_exact[id] = true;
    for (size_t index = graph_.nodes.size(); index-- > 0;) {
      const Node& node = graph_.nodes[index];
      const ops::Traits traits = node.op.traits();
      const ValueId result = node.outputs[0];
      const bool needs_every_digit =
          traits.is_periodic || (traits.decision != ops::Decision::kNone && !node.safeguards.reads_masks);
      // A quotient that is then rounded to a whole number needs every digit too.
      const bool passes_need = must_be_exact[result] && (is_large[result] || (is_cut_[result] && !traits.is_matmul));
      for (const ValueId id : node.inputs) {
        is_cut_[id] = is_cut_[id] || traits.decision == ops::Decision::kRounds;
        if (needs_every_digit || passes_need) must_be_exact[id] = true;
      }
      const bool reads_large = std::ranges::any_of(node.inputs, [&](ValueId id) { return is_large[id]; });
      const bool cuts_a_quotient = traits.decision == ops::Decision::kRounds && reads_large_through(node, is_large);
      if ((reads_large && (needs_every_digit || passes_need)) || (is_large[result] && must_be_exact[result]) ||
          cuts_a_quotient)
        reasons_[index] = "it handles whole numbers beyond 2048, which fp16 would round";
    }
  }

  bool reads_large_through(const Node& node, const std::vector<bool>& is_large) const {
    const Node* source = producers_[node.inputs[0]];
    return source != nullptr && source->op.is(Family::kElementwise) &&
           std::ranges::any_of(source->inputs, [&](ValueId id) { return is_large[id]; });
  }

  // An angle is a position times each of several frequencies. A position is an integer, or an input or a state that
  // is smaller than the angles that it gives.
  void find_angles() {
    // fp16 holds a smaller angle to a 32nd of a radian.
    constexpr double kLargestSafeAngle = 64;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      if (!node.op.traits().is_periodic || !is_real(node.inputs[0]) ||
          bounds_[node.inputs[0]].magnitude() <= kLargestSafeAngle)
        continue;
      std::set<int> sources = {index};
      if (!comes_from_positions(node.inputs[0], graph_.type(node.inputs[0]).elements(), sources)) continue;
      for (const int source : sources)
        reasons_[source] = "it handles positions or their angles, which fp16 would round";
    }
  }

  // Returns whether a path leads from positions to `id`, and adds the nodes on such paths to `sources`.
  bool comes_from_positions(ValueId id, int64_t angles, std::set<int>& sources) {
    if (graph_.is_constant(id)) return false;
    if (!is_real(id)) return graph_.type(id).dtype != DType::kBool;
    const Node* node = producers_[id];
    if (node == nullptr) return graph_.type(id).elements() < angles;
    const auto index = static_cast<int>(node - graph_.nodes.data());
    if (sources.contains(index)) return true;
    const ops::Traits traits = node->op.traits();
    // Some models multiply positions by frequencies with a matmul of few terms.
    constexpr double kMostTerms = 4;
    const bool mixes =
        traits.is_matmul && graph_.work(*node) > kMostTerms * static_cast<double>(graph_.type(id).elements());
    if (mixes || stops_growth(graph_, *node) || !dead_ends_.emplace(id, angles).second) return false;
    bool found = false;
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      // An index only selects, but what it selects may be an angle from a constant table.
      found |= traits.saturable.has(i) ? graph_.is_constant(node->inputs[0])
                                       : comes_from_positions(node->inputs[i], angles, sources);
    }
    if (found) {
      sources.insert(index);
      dead_ends_.erase({id, angles});
    }
    return found;
  }

  // Once a total is 2048 times the increment, an addition in fp16 leaves it unchanged.
  void find_running_sums(std::span<const double> peaks) {
    std::vector<bool> grows = running_sums(method_, peaks);
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Node& node = graph_.nodes[index];
      const ops::Traits traits = node.op.traits();
      bool reads = false;
      for (size_t i = 0; i < node.inputs.size(); ++i) reads |= grows[node.inputs[i]] && !traits.saturable.has(i);
      const ValueId result = node.outputs[0];
      if (traits.is_matmul || (!reads && !grows[result])) continue;
      if (is_real(result) || std::ranges::any_of(node.inputs, [&](ValueId id) { return is_real(id); }))
        reasons_[index] = "it handles a counter, a running sum or a slow decay, which would stall or overflow in fp16";
      // The gate needs fp32 too, since fp16 keeps only one digit of the distance between 0.999 and 1.
      for (const ValueId id : node.inputs) {
        const Node* gate =
            grows[result] && !grows[id] && traits.scaling == ops::Scaling::kBilinear ? producers_[id] : nullptr;
        if (gate != nullptr && gate->op.is(Family::kElementwise))
          reasons_[gate - graph_.nodes.data()] = reasons_[index];
      }
      grows[result] = grows[result] || !stops_growth(graph_, node);
    }
  }

  void find_spectra() {
    const std::vector<bool> needs_fp32 = nodes_with_quiet_bins(graph_);
    for (size_t index = 0; index < needs_fp32.size(); ++index) {
      if (needs_fp32[index]) reasons_[index] = kQuietBinsReason;
    }
  }

  // fp16 rounds one uniform number in 4096 up to 1, which a logarithm of 1 - u or a comparison u < 1 gets wrong. The
  // few draws of a trial run may not show that. So a draw keeps fp32 until it is mixed with the model's own values.
  void find_random_draws() {
    std::vector<bool> is_drawn(graph_.values.size());
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Node& node = graph_.nodes[index];
      const ops::Traits traits = node.op.traits();
      if (node.op.as<ops::Random>() != nullptr) is_drawn[node.outputs[0]] = true;
      if (std::ranges::none_of(node.inputs, [&](ValueId id) { return is_drawn[id]; })) continue;
      const bool is_unmixed = std::ranges::all_of(
          node.inputs, [&](ValueId id) { return is_drawn[id] || graph_.is_constant(id) || !is_real(id); });
      const bool shapes_draw = is_unmixed && (node.op.is(Family::kElementwise) || !traits.moved.empty());
      if (!shapes_draw && traits.decision == ops::Decision::kNone) continue;
      reasons_[index] = "it handles random numbers, whose rare extremes fp16 would round";
      is_drawn[node.outputs[0]] = shapes_draw && is_real(node.outputs[0]);
    }
  }

  const Method& method_;
  const Graph& graph_;
  std::vector<ops::Interval> bounds_;
  std::vector<const Node*> producers_ = producers_of(graph_);
  // By value: whether its reader rounds it to a whole number.
  std::vector<bool> is_cut_ = std::vector<bool>(graph_.values.size());
  std::set<std::pair<ValueId, int64_t>> dead_ends_;
  std::vector<std::string> reasons_;
};

}  // namespace

std::vector<std::string> needs_for_fp32(const Method& method, std::span<const double> peaks) {
  return ExactValueFinder(method).find(peaks);
}

}  // namespace dragonet::ranges
