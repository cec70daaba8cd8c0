#include "compiler/ranges/level_masks.h"

#include <set>

#include "base/mask_fills.h"
#include "compiler/graph/layers.h"
#include "compiler/graph/rewriter.h"
#include "compiler/graph/value_ranges.h"
#include "compiler/passes/passes.h"
#include "compiler/ranges/stress_inputs.h"
#include "ops/binary.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/reduce.h"

namespace dragonet::ranges {
namespace {

// Compressed fills are above this threshold, and saturated fills are below it.
constexpr double kLeastCompressed = -16376;
constexpr ValueId kAbsent = -1;

std::optional<Guard> at_least(double least) {
  return least > -kInfinity ? std::optional(Guard{Guard::kResult, {least, kInfinity}}) : std::nullopt;
}

// A value, split into the sum of its scores and its mask. Either term may be absent, or have a smaller shape that
// broadcasts to the value's.
struct Terms {
  ValueId scores = kAbsent, mask = kAbsent;
  // The elementwise minimum of the masks that were added up. It distinguishes one fill that absorbs the scores from a
  // sum of two fills that do not.
  ValueId lowest = kAbsent;
};

// What the example shows of a float input that may be an additive mask.
struct MaskInput {
  bool is_certain;     // If false, the input counts as a mask only where it is added to the result of a matmul.
  double least_shift;  // A row whose maximum is lower than this has lost digits in its conversion to fp16.
};

std::map<ValueId, MaskInput> find_mask_inputs(const Method& method) {
  const std::vector<bool> tolerant = tolerates_saturation(method.graph);
  std::map<ValueId, MaskInput> found;
  for (size_t i = 0; i < method.example.size(); ++i) {
    const TensorView example = method.example[i].view();
    if (example.type.dtype != DType::kFloat32 || method.example.size() == 1 || is_padding_mask(method, i)) continue;
    bool has_fill = false;
    double bias = 0;
    for (int64_t k = 0, count = example.type.elements(); k < count; ++k) {
      const bool is_fill = example.get(k) <= -8 * kLeastHarmfulFill;
      has_fill |= is_fill;
      if (!is_fill) bias = std::max(bias, std::fabs(example.get(k)));
    }
    const bool is_certain = has_fill || bias == 0;
    const double least = bias == 0 ? -kInfinity : -std::max(2 * kLeastHarmfulFill, 8 * bias);
    if (is_certain || tolerant[method.graph.inputs[i]]) found[method.graph.inputs[i]] = {is_certain, least};
  }
  return found;
}

// Rewrites one softmax or attention. split() separates its operand into Terms, and level() rebuilds the sum.
class MaskLeveller {
 public:
  MaskLeveller(Rewriter& rewriter, const Node& node, const std::map<ValueId, MaskInput>& inputs,
               std::set<ValueId>& levelled_inputs)
      : rewriter_(rewriter),
        graph_(rewriter.graph()),
        node_(node),
        inputs_(inputs),
        levelled_inputs_(levelled_inputs) {}

  Status level_softmax(const ops::Softmax& op) {
    const ValueId operand = node_.inputs[0];
    shows_fills_ = op.logarithm;
    has_matmul_ = comes_from_matmul(operand);
    DGN_LET(Terms terms, split(operand, false));
    // If the example is all zeros, logits look like a mask too. The first input is then assumed to be the logits.
    if (terms.scores == kAbsent && used_inputs_.size() > 1) {
      logits_ = std::ranges::min(std::exchange(used_inputs_, {}));
      known_.clear();
      DGN_LET(terms, split(operand, false));
    }
    if (!adds_fill_to_scores_ || terms.scores == kAbsent) return {};
    DGN_LET(const auto levelled, level(terms, graph_.type(operand).rank(), op.axis));
    if (!levelled) return {};
    DGN_LET(const ValueId sum, whole(levelled->sum, operand));
    return rewriter_.replace(op, {sum});
  }

  Status level_attention(const ops::Attention& op) {
    has_matmul_ = true;
    DGN_LET(const Terms terms, split(node_.inputs[3], false));
    if (!has_finite_fill_) return {};
    DGN_LET(const auto levelled, level(terms, 4, 3));
    if (!levelled) return {};
    ValueIds operands = node_.inputs;
    operands[3] = levelled->sum;
    if (levelled->gain != kAbsent) {
      DGN_LET(operands[0], emit(ops::Binary{"mul"}, {operands[0], levelled->gain}));
    }
    return rewriter_.replace(op, operands);
  }

 private:
  struct Levelled {
    ValueId sum;
    ValueId gain = kAbsent;  // For each row: 0 if its fills absorb the scores, and otherwise 1.
  };

  bool may_absorb() const { return least_absorbing_fill_ < kInfinity; }

  // Emits scores + (mask - row maximum). Returns nothing if the mask is constant and leaves a visible key in every row.
  Result<std::optional<Levelled>> level(const Terms& terms, int rank, int64_t axis) {
    DGN_LET(ValueId shift, row_maxima(terms.mask, rank, axis));
    if (graph_.is_constant(shift) && bounds_of(graph_.constant(shift).view()).low > -kLeastHarmfulFill)
      return std::nullopt;
    Levelled result{terms.scores};
    ValueId keeps = kAbsent;
    // A fill of finfo.min absorbs other fills just as it absorbs scores. Next to -1e9, other fills survive, but rounded
    // in a way that fp16 cannot reproduce, so a guard refuses such rows.
    const bool mixes_fills = may_absorb() && largest_keeping_fill_ > 0;
    const bool refuses_absorbed_rows =
        has_rounding_fill_ || (mixes_fills && least_absorbing_fill_ < 0x1p25 * largest_keeping_fill_);
    if (may_absorb() || has_infinity_ || has_rounding_fill_) {
      // Fills in the graph are compressed here, but an input's fills only as the input enters the accelerator.
      const bool is_compressed = used_inputs_.empty() && !shows_fills_;
      DGN_LET(const ValueId threshold, number(is_compressed ? kLeastCompressed : -kLeastAbsorbingFill));
      DGN_LET(const ValueId best,
              row_maxima(terms.lowest, rank, axis, refuses_absorbed_rows ? kLeastCompressed : -kInfinity));
      DGN_LET(keeps, emit(ops::Binary{"gt"}, {best, threshold}, {.reads_masks = true}));
      DGN_LET(const ValueId zero, number(0));
      DGN_LET(shift, emit(ops::Where{}, {keeps, shift, zero}, {.required = at_least(least_shift_)}));
      if (may_absorb()) {
        DGN_LET(result.gain, emit(ops::Cast{DType::kFloat32}, {keeps}));
      }
    }
    if (result.gain != kAbsent && terms.scores != kAbsent) {
      DGN_LET(result.sum, emit(ops::Binary{"mul"}, {terms.scores, result.gain}));
    }
    DGN_LET(ValueId mask, emit(ops::Binary{"sub"}, {terms.mask, shift}));
    if (mixes_fills && !refuses_absorbed_rows) {
      DGN_LET(mask, emit(ops::Where{}, {keeps, mask, terms.lowest}));
    }
    DGN_LET(result.sum, sum_of(result.sum, mask));
    levelled_inputs_.insert(used_inputs_.begin(), used_inputs_.end());
    return result;
  }

  Result<ValueId> row_maxima(ValueId mask, int rank, int64_t axis, double least = -kInfinity) {
    if (graph_.type(mask).rank() < rank) {
      DGN_LET(mask, emit(ops::Reshape{graph_.type(mask).shape.with_rank(rank)}, {mask}));
    }
    return emit(ops::Reduce{"amax", {axis}}, {mask}, {.reads_masks = true, .required = at_least(least)});
  }

  // Splits a value into scores and mask. With `negated`, the value is subtracted later, so the mask is that of its
  // negative.
  Result<Terms> split(ValueId id, bool negated) {
    if (const auto known = known_.find({id, negated}); known != known_.end()) return known->second;
    Terms terms{id};
    if (graph_.is_constant(id)) {
      DGN_LET(terms, split_constant(id, negated));
    } else if (const Node* source = rewriter_.producer(id)) {
      DGN_LET(terms, split_result(*source, negated));
    } else if (inputs_.contains(id) && id != logits_ && !negated && (inputs_.at(id).is_certain || has_matmul_)) {
      terms = {kAbsent, id, id};
      used_inputs_.push_back(id);
      has_finite_fill_ = true;
      least_absorbing_fill_ = kLeastAbsorbingFill;
      least_shift_ = std::max({least_shift_, inputs_.at(id).least_shift, compressed_fill(-kLargestKeepingFill)});
    }
    return known_[{id, negated}] = terms;
  }

  // Records a fill that is part of the graph, and returns the number to use in its place.
  double note_fill(double fill) {
    (std::isinf(fill) ? has_infinity_ : has_finite_fill_) = true;
    if (-fill >= kLeastAbsorbingFill) least_absorbing_fill_ = std::min(least_absorbing_fill_, -fill);
    if (-fill < kLeastAbsorbingFill) largest_keeping_fill_ = std::max(largest_keeping_fill_, -fill);
    // PyTorch rounds the scores of such a row to a few bits, which fp16 cannot reproduce, so the row is out of range.
    const bool rounds_scores = -fill > kLargestKeepingFill && -fill < kLeastAbsorbingFill;
    has_rounding_fill_ |= rounds_scores;
    return shows_fills_ || rounds_scores ? fill : compressed_fill(fill);
  }

  Result<Terms> split_constant(ValueId id, bool negated) {
    const Tensor given = graph_.constant(id);
    const ops::Interval bounds = bounds_of(given.view());
    if ((negated ? -bounds.high : bounds.low) > -kLeastHarmfulFill) return Terms{bounds.magnitude() > 0 ? id : kAbsent};
    DGN_LET(const Tensor scores, Tensor::allocate(given.type));
    DGN_LET(const Tensor mask, Tensor::allocate(given.type));
    bool has_scores = false;
    for (int64_t i = 0, count = given.type.elements(); i < count; ++i) {
      const double value = given.view().get(i);
      const double fill = negated ? -value : value;
      const bool is_fill = fill <= -kLeastHarmfulFill;
      scores.view().set(i, is_fill ? 0 : value);
      mask.view().set(i, is_fill ? note_fill(fill) : 0);
      has_scores |= !is_fill && value != 0;
    }
    const ValueId fills = rewriter_.constant(mask);
    return Terms{has_scores ? rewriter_.constant(scores) : kAbsent, fills, fills};
  }

  Result<Terms> split_result(const Node& node, bool negated) {
    const ops::Traits traits = node.op.traits();
    const std::string_view name = node.op.name();
    const Terms plain{node.outputs[0]};
    if (!activation_of(node.op).empty() || graph_.is_dynamic(node)) return plain;
    if (traits.is_sum && node.op.is(Family::kElementwise)) return split_sum(node, negated);
    if (!traits.moved.empty() && traits.scaling == ops::Scaling::kCommutes) return split_moved(node, negated);
    if (name == "neg") return split_scaled(node, 0, -1, negated);
    const auto* unary = node.op.as<ops::Unary>();
    if (const auto bounds = unary != nullptr ? unary->clamp() : std::nullopt; bounds && bounds->high == kInfinity)
      return split_floored(node, 0, bounds->low, negated);
    for (size_t side = 0; side < 2 && node.op.as<ops::Binary>() != nullptr; ++side) {
      const ValueId other = node.inputs[1 - side];
      if (!graph_.is_constant(other) || graph_.type(other).elements() != 1) continue;
      const double number = graph_.constant(other).view().get(0);
      if (name == "maximum") return split_floored(node, side, number, negated);
      if (name == "mul" || (name == "div" && side == 0))
        return split_scaled(node, side, name == "mul" ? number : 1 / number, negated);
    }
    return name == "minimum" && !negated ? split_minimum(node) : plain;
  }

  Result<Terms> split_sum(const Node& node, bool negated) {
    const bool subtracts = node.op.name() == "sub";
    DGN_LET(const Terms a, split(node.inputs[0], negated));
    DGN_LET(const Terms b, split(node.inputs[1], negated != subtracts));
    if (a.mask == kAbsent && b.mask == kAbsent) return Terms{node.outputs[0]};
    adds_fill_to_scores_ |=
        has_finite_fill_ && ((a.mask != kAbsent && b.scores != kAbsent) || (b.mask != kAbsent && a.scores != kAbsent));
    Terms terms{a.scores, kAbsent, a.mask != kAbsent ? a.lowest : b.lowest};
    if (b.scores != kAbsent && a.scores != kAbsent) {
      DGN_LET(terms.scores, emit(node.op, {a.scores, b.scores}));
    } else if (b.scores != kAbsent) {
      DGN_LET(terms.scores, times(b.scores, subtracts ? -1 : 1));
    }
    DGN_LET(terms.mask, sum_of(a.mask, b.mask));
    if (a.mask == kAbsent || b.mask == kAbsent) return terms;
    DGN_LET(terms.lowest, emit(ops::Binary{"minimum"}, {a.lowest, b.lowest}));
    // The two masks may cancel, as in keep * 1e9 - 1e9.
    DGN_LET(terms.lowest, emit(ops::Binary{"maximum"}, {terms.lowest, terms.mask}));
    return terms;
  }

  // Splits the result of a node that only moves elements, by applying the node to each term separately.
  Result<Terms> split_moved(const Node& node, bool negated) {
    const ops::Operands moved = node.op.traits().moved;
    std::map<size_t, Terms> operands;
    for (size_t i = moved.first; i < std::min(moved.end, node.inputs.size()); ++i) {
      DGN_LET(operands[i], split(node.inputs[i], negated));
    }
    const auto any_has = [&](ValueId Terms::* term) {
      return std::ranges::any_of(operands, [&](const auto& entry) { return entry.second.*term != kAbsent; });
    };
    if (!any_has(&Terms::mask)) return Terms{node.outputs[0]};
    Terms terms;
    for (const auto term : {&Terms::scores, &Terms::mask, &Terms::lowest}) {
      if (!any_has(term)) continue;
      ValueIds inputs = node.inputs;
      for (const auto& [i, own] : operands) {
        DGN_LET(inputs[i], own.*term != kAbsent ? own.*term : number(0));
        if (node.op.is(Family::kElementwise)) continue;
        DGN_LET(inputs[i], whole(inputs[i], node.inputs[i]));
      }
      DGN_LET(terms.*term, emit(node.op, inputs));
    }
    return terms;
  }

  Result<Terms> split_scaled(const Node& node, size_t side, double factor, bool negated) {
    const ValueId operand = node.inputs[side];
    // Multiplying by a huge factor is how a model turns zeros and ones into a mask.
    if (std::fabs(factor) >= kLeastHarmfulFill && !comes_from_matmul(operand)) {
      DGN_LET(ValueId mask, times(node.outputs[0], negated ? -1 : 1));
      if (const double fill = note_fill(-std::fabs(factor)); fill != -std::fabs(factor)) {
        DGN_LET(mask, emit(ops::Unary{"clamp", fill, kInfinity}, {mask}));
      }
      return Terms{kAbsent, mask, mask};
    }
    if (factor == 0 || !std::isfinite(factor)) return Terms{node.outputs[0]};
    DGN_LET(Terms terms, split(operand, negated != (factor < 0)));
    if (terms.mask == kAbsent) return Terms{node.outputs[0]};
    DGN_LET(terms.scores, times(terms.scores, factor));
    DGN_LET(terms.mask, times(terms.mask, std::fabs(factor)));
    return terms;
  }

  // Splits max(x, floor), with which some models keep a sum of masks from becoming infinite.
  Result<Terms> split_floored(const Node& node, size_t side, double floor, bool negated) {
    if (negated || -floor < kLeastAbsorbingFill) return Terms{node.outputs[0]};
    DGN_LET(Terms terms, split(node.inputs[side], false));
    if (terms.mask == kAbsent) return Terms{node.outputs[0]};
    DGN_LET(const ValueId least, number(has_infinity_ ? note_fill(floor) : floor));
    DGN_LET(terms.mask, emit(ops::Binary{"maximum"}, {terms.mask, least}));
    return terms;
  }

  Result<Terms> split_minimum(const Node& node) {
    DGN_LET(const Terms a, split(node.inputs[0], false));
    DGN_LET(const Terms b, split(node.inputs[1], false));
    if (a.mask == kAbsent || b.mask == kAbsent || a.scores != kAbsent || b.scores != kAbsent)
      return Terms{node.outputs[0]};
    DGN_LET(const ValueId mask, emit(node.op, {a.mask, b.mask}));
    DGN_LET(const ValueId lowest, emit(node.op, {a.lowest, b.lowest}));
    return Terms{kAbsent, mask, lowest};
  }

  // Returns whether a matmul's result reaches the value through floats alone, and not through a comparison.
  bool comes_from_matmul(ValueId start) const {
    std::set<ValueId> seen;
    for (ValueIds waiting = {start}; !waiting.empty();) {
      const ValueId id = waiting.back();
      waiting.pop_back();
      const Node* source = rewriter_.producer(id);
      if (source == nullptr || !is_float(graph_.type(id).dtype) || !seen.insert(id).second) continue;
      if (source->op.traits().is_matmul) return true;
      waiting.insert(waiting.end(), source->inputs.begin(), source->inputs.end());
    }
    return false;
  }

  // Constants are folded at once, so that level() can look at a constant mask's rows.
  Result<ValueId> emit(const Op& op, const ValueIds& operands, const Safeguards& safeguards = {}) {
    if (!std::ranges::all_of(operands, [&](ValueId id) { return graph_.is_constant(id); })) {
      const Node like{op, {}, {}, node_.origin, nullptr, safeguards};
      return rewriter_.emit(op, operands, &like);
    }
    std::vector<Tensor> constants;
    for (const ValueId id : operands) constants.push_back(graph_.constant(id));
    DGN_LET(const auto results, evaluate(op, constants));
    return rewriter_.constant(results[0]);
  }

  Result<ValueId> number(double value) { return rewriter_.filled({DType::kFloat32}, value); }

  Result<ValueId> times(ValueId id, double factor) {
    if (id == kAbsent || factor == 1) return id;
    DGN_LET(const ValueId operand, number(factor));
    return emit(ops::Binary{"mul"}, {id, operand});
  }

  Result<ValueId> sum_of(ValueId a, ValueId b) {
    if (a == kAbsent || b == kAbsent) return a == kAbsent ? b : a;
    return emit(ops::Binary{"add"}, {a, b});
  }

  // Broadcasts a term to the shape of the value that it is part of.
  Result<ValueId> whole(ValueId term, ValueId value) {
    const Shape shape = graph_.type(value).shape;
    return graph_.type(term).shape == shape ? term : emit(ops::Expand{shape}, {term});
  }

  Rewriter& rewriter_;
  const Graph& graph_;
  const Node& node_;
  const std::map<ValueId, MaskInput>& inputs_;
  std::set<ValueId>& levelled_inputs_;
  bool has_matmul_ = false;
  ValueId logits_ = kAbsent;
  bool shows_fills_ = false;  // A log_softmax's result contains the fills, so they must not be compressed.
  // These record what split() has found so far.
  std::map<std::pair<ValueId, bool>, Terms> known_;
  ValueIds used_inputs_;
  bool has_finite_fill_ = false, has_infinity_ = false, has_rounding_fill_ = false, adds_fill_to_scores_ = false;
  double least_shift_ = -kInfinity, largest_keeping_fill_ = 0, least_absorbing_fill_ = kInfinity;
};

}  // namespace

Status level_masks(Method& method) {
  Graph& graph = method.graph;
  const std::map<ValueId, MaskInput> inputs = find_mask_inputs(method);
  std::set<ValueId> levelled_inputs;
  const size_t values_before = graph.values.size();
  DGN_TRY(Rewriter::run(graph, "level masks", [&](Rewriter& rewriter, const Node& node) {
    if (rewriter.graph().type(node.outputs[0]).dtype != DType::kFloat32 || rewriter.graph().is_dynamic(node) ||
        std::ranges::any_of(node.inputs, [&](ValueId id) { return rewriter.graph().type(id).elements() == 0; }))
      return Status();
    MaskLeveller leveller(rewriter, node, inputs, levelled_inputs);
    if (const auto* softmax = node.op.as<ops::Softmax>()) return leveller.level_softmax(*softmax);
    const auto* attention = node.op.as<ops::Attention>();
    // PyTorch does not accept a mask together with is_causal.
    const bool has_mask = attention != nullptr && !attention->causal && node.inputs.size() > 3;
    return has_mask ? leveller.level_attention(*attention) : Status();
  }));
  for (const ValueId id : levelled_inputs) graph.values[id].holds_fills = true;
  if (graph.values.size() == values_before) return {};
  // Merging duplicates lets the layers that share a mask also share its levelling.
  for (const auto pass : {passes::remove_dead_code, passes::merge_duplicates}) DGN_TRY(pass(graph));
  return {};
}

}  // namespace dragonet::ranges
