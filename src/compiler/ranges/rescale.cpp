#include "compiler/ranges/rescale.h"

#include <cmath>
#include <map>
#include <numeric>

#include "compiler/graph/layers.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/passes/passes.h"
#include "compiler/ranges/guards.h"
#include "ops/norm.h"

namespace dragonet::ranges {
namespace {

using ops::Scaling;

// Says how one node handles scaled operands, and whether it can produce a scaled result.
struct Role {
  enum Operand {
    kUnscaled,  // The operand must have its original scale.
    kAsResult,  // The operand has the same scale as the result.
    kAbsorbed,  // The operand's scale is folded into a constant or an epsilon.
    kAbsorbs,   // The operand is a constant that converts from the kAbsorbed operand's scale to the result's.
  };

  std::vector<Operand> operands;
  bool scales_result = false;
};

class Rescaler {
 public:
  Rescaler(Graph& graph, std::span<const double> peaks)
      : graph_(graph), peaks_(peaks), producers_(producers_of(graph)), groups_(graph.values.size()) {
    std::iota(groups_.begin(), groups_.end(), 0);
  }

  Status run() {
    for (const Node& node : graph_.nodes) {
      const Role& role = roles_.emplace_back(role_of(node));
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (role.operands[i] == Role::kAsResult && !graph_.is_constant(node.inputs[i]))
          groups_[group_of(node.inputs[i])] = group_of(node.outputs[0]);
      }
    }
    for (const auto& [id, group] : describe_groups()) {
      if (const int exponent = exponent_for(group); exponent != 0) exponents_[id] = exponent;
    }
    if (exponents_.empty()) return {};
    DGN_TRY(rewrite());
    return passes::remove_dead_code(graph_);
  }

 private:
  bool is_scalable(ValueId id) const { return graph_.type(id).dtype == DType::kFloat32 && !graph_.values[id].is_mask; }
  bool is_scalable_constant(ValueId id) const { return graph_.is_constant(id) && is_scalable(id); }

  ValueId group_of(ValueId id) {
    while (groups_[id] != id) id = groups_[id] = groups_[groups_[id]];
    return id;
  }

  Role role_of(const Node& node) const {
    Role role{std::vector(node.inputs.size(), Role::kUnscaled)};
    const Scaling scaling = node.op.traits().scaling;
    if (node.inputs.empty() || node.op.as<ops::Cast>() != nullptr || graph_.is_dynamic(node) ||
        graph_.type(node.outputs[0]).dtype != DType::kFloat32)
      return role;
    const bool is_open = is_scalable(node.outputs[0]);
    if (scaling == Scaling::kInvariant) {
      role.operands[0] = Role::kAbsorbed;
      // Scaling a norm's weight and bias gives its result any scale.
      const auto affine = std::span(node.inputs).subspan(1);
      role.scales_result = is_open && node.op.as<ops::LayerNorm>() != nullptr &&
                           std::ranges::all_of(affine, [&](ValueId id) { return is_scalable_constant(id); });
      if (role.scales_result) std::ranges::fill(std::span(role.operands).subspan(1), Role::kAsResult);
    } else if (scaling == Scaling::kCommutes && is_open) {
      role.scales_result = true;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (is_float(graph_.type(node.inputs[i]).dtype)) role.operands[i] = Role::kAsResult;
      }
    } else if (scaling == Scaling::kBilinear || is_layer(node.op)) {
      role.scales_result = is_open && scaling == Scaling::kBilinear;
      choose_factor(node, role);
    }
    return role;
  }

  // Sets the roles of a multiplication's factors. A constant factor can absorb any scale. If both factors are computed,
  // one of them takes the result's scale.
  void choose_factor(const Node& node, Role& role) const {
    for (size_t i = 2; i < node.inputs.size() && role.scales_result; ++i) role.operands[i] = Role::kAsResult;
    for (const size_t side : {1, 0}) {
      if (!is_scalable_constant(node.inputs[side])) continue;
      role.operands[side] = Role::kAbsorbs;
      role.operands[1 - side] = Role::kAbsorbed;
      return;
    }
    for (const size_t side : {1, 0}) {
      const Node* source = producers_[node.inputs[side]];
      if (!role.scales_result || source == nullptr || node.inputs[0] == node.inputs[1] ||
          !roles_[source - graph_.nodes.data()].scales_result)
        continue;
      role.operands[side] = Role::kAsResult;
      return;
    }
    role = {std::vector(node.inputs.size(), Role::kUnscaled)};
  }

  // Describes a group of values that must share one scale.
  struct Group {
    double peak = 0;
    double peak_at_layers = 0;      // The peak of the values that a matmul or a norm produces or reads.
    double least_peak = kInfinity;  // The smallest peak of any value that is not all zeros.
    bool has_exit = false;          // Some reader needs one of the values at its original scale.
  };

  std::map<ValueId, Group> describe_groups() {
    std::map<ValueId, Group> groups;
    for (const ValueId id : graph_.outputs) groups[group_of(id)].has_exit = true;
    for (size_t index = 0; index < graph_.nodes.size(); ++index) {
      const Node& node = graph_.nodes[index];
      const Role& role = roles_[index];
      const auto add = [&](ValueId id) {
        Group& group = groups[group_of(id)];
        if (peaks_[id] > 0) group.least_peak = std::min(group.least_peak, peaks_[id]);
        if (node.op.traits().is_matmul || node.op.as<ops::LayerNorm>() != nullptr)
          group.peak_at_layers = std::max(group.peak_at_layers, peaks_[id]);
      };
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (role.operands[i] == Role::kUnscaled) groups[group_of(node.inputs[i])].has_exit = true;
        if (role.operands[i] != Role::kUnscaled) add(node.inputs[i]);
      }
      // A value that is only moved has the same peak as its source, so it adds nothing to the group's peak.
      if (!role.scales_result || passes_on(node, 0)) continue;
      add(node.outputs[0]);
      double& peak = groups[group_of(node.outputs[0])].peak;
      peak = std::max(peak, peaks_[node.outputs[0]]);
    }
    return groups;
  }

  static int exponent_for(const Group& group) {
    // Under this peak, typical elements are subnormal.
    constexpr double kLeastPeak = 0x1p-12;
    // Each factor must itself be a normal fp16 number.
    constexpr int kLargestExponent = 14;
    if (group.peak > 0 && group.peak < kLeastPeak && !group.has_exit)
      return std::min(-std::ilogb(group.peak), kLargestExponent);
    // An exit has to undo the scale on the CPU, which pays only if the values would otherwise move to the CPU anyway.
    if (group.peak * (group.has_exit ? 2 : 16) <= kGuardedMost) return 0;
    // A cube or a mask's fill is far larger than the other values of its group, which scaling would make underflow. It
    // can move to the CPU alone.
    constexpr double kAlike = 256;
    if (group.peak > kAlike * group.least_peak && group.peak > 16 * group.peak_at_layers) return 0;
    // A peak just under 2^11 leaves other inputs a headroom of 24 to 48 times.
    return std::max(10 - std::ilogb(group.peak), -kLargestExponent);
  }

  int exponent_of(ValueId id) {
    const auto found = exponents_.find(group_of(id));
    return found != exponents_.end() ? found->second : 0;
  }

  // Returns a value of the original graph, times 2^exponent.
  Result<ValueId> at_scale(ValueId id, int exponent, const Origin& origin) {
    const int held = held_.contains(id) ? held_.at(id) : 0;
    if (held == exponent) return id;
    if (copies_.contains({id, exponent})) return copies_.at({id, exponent});
    DGN_LET(const Tensor factor, Tensor::allocate({DType::kFloat32, {}}));
    factor.view().set(0, std::exp2(exponent - held));
    ValueId& copy = copies_[{id, exponent}];
    if (const auto stored = graph_.values[id].stored)
      return copy = graph_.add_value({.type = stored->type(), .stored = stored->scaled(exponent)});
    if (graph_.is_constant(id)) {
      DGN_LET(const auto product, evaluate(ops::Binary{"mul"}, std::array{graph_.constant(id), factor}));
      return copy = graph_.add_constant(product[0]);
    }
    DGN_LET(copy, graph_.add(ops::Binary{"mul"}, {id, graph_.add_constant(factor)}, origin));
    return copy;
  }

  Status rewrite() {
    std::vector<Node> nodes = std::exchange(graph_.nodes, {});
    std::map<ValueId, Origin> origins;
    for (size_t index = 0; index < nodes.size(); ++index) {
      Node& node = nodes[index];
      const Role& role = roles_[index];
      const int result = role.scales_result ? exponent_of(node.outputs[0]) : 0;
      const auto absorbed = std::ranges::find(role.operands, Role::kAbsorbed) - role.operands.begin();
      const int given = absorbed < std::ssize(node.inputs) && held_.contains(node.inputs[absorbed])
                            ? held_.at(node.inputs[absorbed])
                            : 0;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        const std::array wanted = {0, result, given, result - given};
        DGN_LET(node.inputs[i], at_scale(node.inputs[i], wanted[role.operands[i]], node.origin));
      }
      if (const auto* norm = node.op.as<ops::LayerNorm>())
        node.op = ops::LayerNorm{norm->centred, std::ldexp(norm->epsilon, 2 * given)};
      held_[node.outputs[0]] = result;
      origins[node.outputs[0]] = node.origin;
      graph_.nodes.push_back(std::move(node));
    }
    for (ValueId& id : graph_.outputs) {
      DGN_LET(id, at_scale(id, 0, origins[id]));
    }
    return {};
  }

  Graph& graph_;
  std::span<const double> peaks_;
  std::vector<const Node*> producers_;
  std::vector<Role> roles_;           // By node.
  ValueIds groups_;                   // A union-find of the values that must share a scale.
  std::map<ValueId, int> exponents_;  // By group, where it is not 0.
  std::map<ValueId, int> held_;       // By value: the exponent that its producer gives it.
  std::map<std::pair<ValueId, int>, ValueId> copies_;
};

}  // namespace

Status rescale(Graph& graph, std::span<const double> peaks) { return Rescaler(graph, peaks).run(); }

}  // namespace dragonet::ranges
