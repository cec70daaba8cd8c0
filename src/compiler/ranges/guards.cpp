#include "compiler/ranges/guards.h"

#include "base/half.h"
#include "compiler/graph/layers.h"
#include "compiler/graph/value_ranges.h"

namespace dragonet::ranges {
namespace {

using ops::Interval;

// Magnitudes under 65520 round to fp16's largest finite number.
constexpr Interval kFp16Range{-65519, 65519};

// What would happen to an overflow in one value.
struct Fate {
  bool shows_if_infinite = false;  // A later guard fails if the value holds an infinity.
  bool shows_if_huge = false;      // A later guard fails even if the overflow is a huge finite number.
  bool matters = false;            // Some reader could turn an overflow into a wrong number.
};

class GuardPlacer {
 public:
  GuardPlacer(Graph& graph, const Assignment& assignment, const Target& target)
      : graph_(graph),
        assignment_(assignment),
        backend_(*target.accelerator),
        is_quantized_(graph.is_quantized()),
        bounds_(initial_bounds(graph)),
        is_suspect_(graph.values.size()),
        leaves_(graph.values.size()) {
    find_overflows();
    find_leaving_values();
  }

  bool place(std::span<const double> peaks, bool may_add_work) {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      Safeguards& safeguards = graph_.nodes[index].safeguards;
      safeguards.guards.clear();
      if (safeguards.required && is_fp16(index)) safeguards.guards.push_back(*safeguards.required);
      if (may_add_work && is_fp16(index)) guard_domain(graph_.nodes[index]);
    }
    const NodeIds wanted = guard_results();
    int64_t elements = 0;
    for (const int index : wanted) elements += graph_.type(graph_.nodes[index].outputs[0]).elements();
    const bool guards_all = elements <= (may_add_work ? budget() : 0);
    for (const int index : wanted) {
      // A value that comes this near to overflow on ordinary inputs is guarded whatever that costs.
      const bool is_near = !peaks.empty() && 64 * peaks[graph_.nodes[index].outputs[0]] > kGuardedMost;
      if (guards_all || is_near) guard_result(graph_.nodes[index]);
    }
    return guards_all;
  }

 private:
  bool is_fp16(int index) const {
    const Node& node = graph_.nodes[index];
    return assignment_.accelerated[index] && !node.quantization && is_float(graph_.type(node.outputs[0]).dtype);
  }

  // Returns how many elements may be guarded. A guard passes over each element twice, so this is about 2% of the
  // accelerator's elementwise work.
  int64_t budget() const {
    constexpr int64_t kLeast = 1 << 16;
    int64_t computed = 0;
    for (const Node& node : graph_.nodes) {
      if (!node.op.traits().moved.has(0)) computed += graph_.type(node.outputs[0]).elements();
    }
    return std::max(kLeast, computed / 64);
  }

  // Returns whether a huge element in this operand always leaves a huge element in the result. That holds if the node
  // copies every element of the operand, or adds it with no bounded activation afterwards. A guard on the result then
  // covers the operand too.
  static bool propagates_overflow(const Node& node, size_t operand) {
    const ops::Traits traits = node.op.traits();
    const bool is_open = !activation_of(node.op).apply(ops::kEverything).is_finite();
    return (traits.is_sum && is_open && node.op.is(Family::kElementwise)) ||
           (traits.moved.has(operand) && traits.spreads_infinity.has(operand));
  }

  // Returns whether an overflow in this operand is either visible in the result, or correctly left out of it.
  static bool keeps_or_drops(const Node& node, size_t operand) {
    const auto* unary = node.op.as<ops::Unary>();
    return passes_on(node, operand) || propagates_overflow(node, operand) || (unary != nullptr && unary->clamp());
  }

  // Marks the values that may overflow. Operands are assumed to be within fp16's range, since the CPU checks what it
  // sends to the accelerator, and earlier overflows are guarded.
  void find_overflows() {
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      std::vector<Interval> operands = operand_bounds(node, bounds_);
      for (size_t i = 0; i < operands.size() && assignment_.accelerated[index]; ++i) {
        if (is_float(graph_.type(node.inputs[i]).dtype)) operands[i] = clamped(operands[i], ops::around_zero(kHalfMax));
      }
      const Encoding encoding = node.quantization ? node.quantization->output : Encoding();
      const Interval result =
          encoding ? Interval{encoding.low(), encoding.high()} : bound_result(graph_, node, operands);
      for (const ValueId id : node.outputs) bounds_[id] = result;
      if (!is_fp16(index)) continue;
      const ValueId id = node.outputs[0];
      is_suspect_[id] = !kFp16Range.contains(result);
      for (size_t i = 0; i < operands.size(); ++i) {
        const bool carries = keeps_or_drops(node, i) || node.op.traits().spreads_infinity.has(i);
        if (carries && is_suspect_[node.inputs[i]] && !possible_results(graph_, node).is_finite())
          is_suspect_[id] = true;
      }
    }
  }

  void find_leaving_values() {
    for (const ValueId id : graph_.outputs) leaves_[id] = true;
    std::vector<int> made_in(graph_.values.size(), -1);
    int number = 0;
    for (const Partition& part : partition(graph_, assignment_)) {
      for (const int index : part.nodes) {
        for (const ValueId id : graph_.nodes[index].inputs) leaves_[id] = leaves_[id] || made_in[id] != number;
        for (const ValueId id : graph_.nodes[index].outputs) made_in[id] = number;
      }
      ++number;
    }
  }

  // Adds a guard, leaving out each end that the value's known bounds already satisfy.
  static void add(Node& node, Guard guard, Interval bounds) {
    if (guard.by_magnitude) bounds = {std::max({bounds.low, -bounds.high, 0.0}), bounds.magnitude()};
    if (guard.allowed.contains(bounds)) return;
    if (bounds.low >= guard.allowed.low) guard.allowed.low = -kInfinity;
    if (bounds.high <= guard.allowed.high) guard.allowed.high = kInfinity;
    node.safeguards.guards.push_back(guard);
  }

  void guard_domain(Node& node) const {
    const std::optional<Guard> domain = backend_.fp16_form(graph_, node).domain;
    // In a quantized graph, calibration has shown the range, and quantization may put a value just outside the domain.
    if (domain && !is_quantized_) add(node, *domain, bounds_[node.inputs[domain->operand]]);
  }

  void guard_result(Node& node) const {
    const ValueId id = node.outputs[0];
    // Masked scores are hugely negative by design.
    const Interval allowed{graph_.values[id].is_mask ? -kInfinity : -kGuardedMost, kGuardedMost};
    add(node, {Guard::kResult, allowed}, {bounds_[id].low >= 0 ? 0 : -kInfinity, kInfinity});
  }

  // Guards the results that leave the accelerator, which is free, and returns the other nodes that need a guard. It
  // goes backwards, so that one late guard covers all the values whose overflows would reach it.
  NodeIds guard_results() {
    NodeIds wanted;
    std::vector<Fate> fates(graph_.values.size());
    for (auto index = static_cast<int>(graph_.nodes.size()); index-- > 0;) {
      // A quantized node clips an overflow, just as it would clip the exact value.
      if (!assignment_.accelerated[index] || graph_.nodes[index].quantization) continue;
      Node& node = graph_.nodes[index];
      const ValueId id = node.outputs[0];
      const ops::Traits traits = node.op.traits();
      Fate& fate = fates[id];
      const bool needs_guard = fate.matters && !fate.shows_if_infinite && traits.moved.empty();
      if (is_suspect_[id] && (leaves_[id] || needs_guard)) {
        if (leaves_[id]) guard_result(node);
        if (!leaves_[id]) wanted.push_back(index);
        fate = {!graph_.values[id].is_mask, !graph_.values[id].is_mask, false};
      }
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        Fate& own = fates[node.inputs[i]];
        own.shows_if_huge |= fate.shows_if_huge && propagates_overflow(node, i);
        own.shows_if_infinite |= own.shows_if_huge || (fate.shows_if_infinite && traits.spreads_infinity.has(i));
        const bool saturates = i == 0 && traits.responsive.is_finite();
        const bool result_matters = fate.matters && !fate.shows_if_huge && !(fate.shows_if_infinite && !traits.is_sum);
        own.matters |= !saturates && (!keeps_or_drops(node, i) || result_matters);
      }
    }
    return wanted;
  }

  Graph& graph_;
  const Assignment& assignment_;
  const BackendCompiler& backend_;
  bool is_quantized_;
  // By value.
  std::vector<Interval> bounds_;
  std::vector<bool> is_suspect_;  // The value may overflow, or carry an earlier overflow.
  std::vector<bool> leaves_;      // The value leaves its partition, so the CPU sees it.
};

}  // namespace

bool place_guards(Graph& graph, const Assignment& assignment, const Target& target, std::span<const double> peaks,
                  bool may_add_work) {
  return GuardPlacer(graph, assignment, target).place(peaks, may_add_work);
}

}  // namespace dragonet::ranges
