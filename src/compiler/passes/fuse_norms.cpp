#include <cmath>

#include "compiler/graph/layers.h"
#include "compiler/passes/deviations.h"
#include "compiler/passes/passes.h"
#include "ops/binary.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/reduce.h"

namespace dragonet::passes {
namespace {

using namespace ops;

// fp16 keeps only four bits of a number this small, so such an epsilon may as well be inside the root as outside.
constexpr double kNegligibleDeviation = 0x1p-20;
// This is used where the model has no epsilon, so that a row of zeros stays zero.
constexpr double kLeastEpsilon = 1e-24;
// A model's own epsilon may be smaller, as long as it is a normal fp32 number.
constexpr double kSmallestEpsilon = 1e-36;

Result<ValueId> with_scalar(Rewriter& rewriter, const char* function, ValueId x, double number) {
  DGN_LET(const ValueId operand, rewriter.filled({DType::kFloat32}, number));
  return rewriter.emit(Binary{function}, {x, operand});
}

// If `x` is y - mean(y, axes), returns y.
std::optional<ValueId> before_centring(const Rewriter& rewriter, ValueId x, const Dims& axes) {
  const Node* difference = made_by(rewriter, x, "sub");
  const Node* mean = difference != nullptr ? made_by(rewriter, difference->inputs[1], "mean") : nullptr;
  if (mean == nullptr || mean->inputs[0] != difference->inputs[0]) return std::nullopt;
  Dims own = mean->op.as<Reduce>()->axes;
  std::ranges::sort(own);
  return own == axes ? std::optional(difference->inputs[0]) : std::nullopt;
}

// Emits gain * x / sqrt(mean(x * x, axes) + epsilon) as a norm, moving `axes` last for it.
Result<ValueId> normalized(Rewriter& rewriter, ValueId x, const Dims& axes, double epsilon, double gain) {
  const Shape shape = rewriter.graph().type(x).shape;
  Dims kept;
  std::ranges::copy_if(Dims::iota(shape.size()), std::back_inserter(kept),
                       [&](int64_t a) { return !axes.contains(a); });
  const Dims order = kept + axes;
  const bool is_last_axis = axes == Dims{shape.size() - 1};
  const int64_t width = shape.permuted(axes).product();
  const std::optional<ValueId> uncentred = before_centring(rewriter, x, axes);
  ValueId rows = uncentred.value_or(x);
  if (!is_last_axis) {
    DGN_LET(rows, rewriter.emit(Transpose{order}, {rows}));
    DGN_LET(rows, rewriter.emit(Reshape{shape.permuted(kept) + Shape{width}}, {rows}));
  }
  DGN_LET(const ValueId weight, rewriter.filled({DType::kFloat32, {width}}, gain));
  DGN_LET(const ValueId bias, rewriter.filled({DType::kFloat32, {width}}, 0));
  DGN_LET(rows, rewriter.emit(
                    LayerNorm{uncentred.has_value(), epsilon > 0 ? std::max(epsilon, kSmallestEpsilon) : kLeastEpsilon},
                    {rows, weight, bias}));
  if (is_last_axis) return rows;
  DGN_LET(rows, rewriter.emit(Reshape{shape.permuted(order)}, {rows}));
  return rewriter.emit(Transpose{inverse(order)}, {rows});
}

// Emits sqrt(mean(x * x)) as mean(x * unit), where `unit` is x normalized. No square can then overflow or underflow.
Result<ValueId> root_mean_square(Rewriter& rewriter, ValueId x, ValueId unit, const Dims& axes) {
  DGN_LET(const ValueId products, rewriter.emit(Binary{"mul"}, {x, unit}));
  return rewriter.emit(Reduce{"mean", axes}, {products});
}

Result<ValueId> mean_magnitude(Rewriter& rewriter, ValueId x, const Dims& axes) {
  DGN_LET(const ValueId magnitudes, rewriter.emit(Unary{"abs"}, {x}));
  return rewriter.emit(Reduce{"mean", axes}, {magnitudes});
}

// Emits gain * x / max(mean(|x|), floor). Scaling x to a root mean square of 1 first keeps the divisor between 1 /
// sqrt(n) and 1. The norm's epsilon pushes the divisor below that range exactly where the floor applies.
Result<ValueId> normalized_by_magnitude(Rewriter& rewriter, ValueId x, const Dims& axes, double floor, double gain) {
  const auto count = static_cast<double>(rewriter.graph().type(x).shape.permuted(axes).product());
  DGN_LET(const ValueId unit, normalized(rewriter, x, axes, count * floor * floor, 1));
  DGN_LET(ValueId divisor, mean_magnitude(rewriter, unit, axes));
  DGN_LET(divisor, rewriter.emit(Unary{"clamp", 1 / std::sqrt(count), 1}, {divisor}));
  DGN_LET(const ValueId result, rewriter.emit(Binary{"div"}, {unit, divisor}));
  return with_scalar(rewriter, "mul", result, gain);
}

// x / (d + e) is (x / d) * t / (t + 1), and x / max(d, e) is (x / d) * min(t, 1), with t = d / e.
Result<ValueId> normalized_with_outer_epsilon(Rewriter& rewriter, const Deviation& by, double gain) {
  // From this ratio on, t / (t + 1) is 1 in fp16.
  constexpr double kLargestRatio = 4096;
  DGN_LET(const ValueId unit, by.is_absolute ? normalized_by_magnitude(rewriter, by.x, by.axes, 0, 1)
                                             : normalized(rewriter, by.x, by.axes, 0, 1));
  DGN_LET(ValueId share,
          by.is_absolute ? mean_magnitude(rewriter, by.x, by.axes) : root_mean_square(rewriter, by.x, unit, by.axes));
  DGN_LET(share, rewriter.emit(Unary{"clamp", 0, by.outer * (by.outer_is_floor ? 1 : kLargestRatio)}, {share}));
  // The reciprocal of an epsilon may overflow fp16, so it is applied as two square roots.
  for (int half = 0; half < 2; ++half) {
    DGN_LET(share, with_scalar(rewriter, "mul", share, 1 / std::sqrt(by.outer)));
  }
  if (!by.outer_is_floor) {
    DGN_LET(const ValueId whole, with_scalar(rewriter, "add", share, 1));
    DGN_LET(share, rewriter.emit(Binary{"div"}, {share, whole}));
    gain *= (kLargestRatio + 1) / kLargestRatio;
  }
  DGN_LET(share, with_scalar(rewriter, "mul", share, gain));
  return rewriter.emit(Binary{"mul"}, {unit, share});
}

// If `factor` is a per-channel constant that multiplies a norm, folds it into the norm's weight and bias.
Result<std::optional<ValueId>> absorb_weight(Rewriter& rewriter, const Node* norm, ValueId factor) {
  const Graph& graph = rewriter.graph();
  if (norm == nullptr || norm->op.as<LayerNorm>() == nullptr || !graph.is_constant(factor)) return std::nullopt;
  const Shape& shape = graph.type(norm->outputs[0]).shape;
  const Shape& own = graph.type(factor).shape;
  if (own.empty() || own.size() > shape.size() || own.back() != shape.back() || own.product() != own.back())
    return std::nullopt;
  ValueIds inputs = norm->inputs;
  for (ValueId& id : std::span(inputs).subspan(1)) {
    if (!graph.is_constant(id)) return std::nullopt;
    const Tensor flat{graph.type(id), graph.constant(factor).bytes};
    DGN_LET(const auto product, evaluate(Binary{"mul"}, std::array{graph.constant(id), flat}));
    id = rewriter.constant(product[0]);
  }
  DGN_LET(const ValueId result, rewriter.emit(norm->op, inputs));
  return result;
}

class NormFuser {
 public:
  explicit NormFuser(bool takes_all) : takes_all_(takes_all) {}

  Status visit(Rewriter& rewriter, const Node& node) {
    const Graph& graph = rewriter.graph();
    finder_.visit(rewriter, node);
    const bool multiplies = node.op.name() == "mul";
    if ((!multiplies && node.op.name() != "div") || graph.type(node.outputs[0]).dtype != DType::kFloat32 ||
        graph.is_dynamic(node))
      return {};
    for (size_t side = 0; side < (multiplies ? 2 : 1); ++side) {
      const ValueId x = node.inputs[side];
      const ValueId other = node.inputs[1 - side];
      const Deviation* by = finder_.find(graph, other);
      if (by != nullptr && by->form == (multiplies ? Deviation::kInverse : Deviation::kRoot) && takes(graph, *by) &&
          graph.type(by->x) == graph.type(node.outputs[0])) {
        if (x == by->x) return replace(rewriter, *by, -1);
        if (const Node* magnitude = made_by(rewriter, x, "abs");
            magnitude != nullptr && magnitude->inputs[0] == by->x) {
          Deviation of_magnitudes = *by;
          of_magnitudes.x = x;
          return replace(rewriter, of_magnitudes, -1);
        }
        // The weight may come first: w * x / d.
        const Node* weighted = made_by(rewriter, x, "mul");
        if (weighted != nullptr && std::ranges::count(weighted->inputs, by->x) == 1)
          return replace(rewriter, *by, weighted->inputs[weighted->inputs[0] == by->x ? 1 : 0]);
      }
      if (!multiplies) continue;
      DGN_LET(const auto absorbed, absorb_weight(rewriter, rewriter.sole_producer(x), other));
      if (absorbed) return rewriter.replace({*absorbed});
    }
    return {};
  }

 private:
  bool takes(const Graph& graph, const Deviation& by) const {
    if (takes_all_) return by.outer <= kNegligibleDeviation || by.inner == 0;
    return by.outer == 0 && by.inner > 0 && by.axes == Dims{graph.type(by.x).rank() - 1};
  }

  static Result<ValueId> quotient(Rewriter& rewriter, const Deviation& by, double gain) {
    if (by.outer > kNegligibleDeviation) return normalized_with_outer_epsilon(rewriter, by, gain);
    if (by.is_absolute) return normalized_by_magnitude(rewriter, by.x, by.axes, by.outer, gain);
    return normalized(rewriter, by.x, by.axes, by.inner + by.outer * by.outer, gain);
  }

  static Status replace(Rewriter& rewriter, const Deviation& by, ValueId weight) {
    const double gain = by.form == Deviation::kInverse ? by.gain : 1 / by.gain;
    DGN_LET(ValueId result, quotient(rewriter, by, gain));
    for (const ValueId factor : {by.weight, weight}) {
      if (factor < 0) continue;
      DGN_LET(const auto absorbed, absorb_weight(rewriter, rewriter.producer(result), factor));
      DGN_LET(result, absorbed ? Result<ValueId>(*absorbed) : rewriter.emit(Binary{"mul"}, {result, factor}));
    }
    return rewriter.replace({result});
  }

  bool takes_all_;
  DeviationFinder finder_;
};

Status run_fuser(Graph& graph, bool takes_all) {
  NormFuser fuser(takes_all);
  DGN_TRY(Rewriter::run(graph, "fuse norms",
                        [&](Rewriter& rewriter, const Node& node) { return fuser.visit(rewriter, node); }));
  return remove_dead_code(graph);
}

// Emits sqrt(root * root + other * other), as the larger of the two times a factor between 1 and sqrt(2).
Result<ValueId> hypotenuse(Rewriter& rewriter, ValueId root, double other) {
  DGN_LET(const ValueId larger, with_scalar(rewriter, "maximum", root, other));
  // The factor is 1 in fp16 long before this cap, which keeps the divisor small.
  DGN_LET(const ValueId divisor, with_scalar(rewriter, "minimum", larger, 4096 * other));
  DGN_LET(ValueId factor, with_scalar(rewriter, "minimum", root, other));
  DGN_LET(factor, rewriter.emit(Binary{"div"}, {factor, divisor}));
  DGN_LET(factor, rewriter.emit(Binary{"mul"}, {factor, factor}));
  DGN_LET(factor, with_scalar(rewriter, "add", factor, 1));
  DGN_LET(factor, rewriter.emit(Unary{"sqrt"}, {factor}));
  return rewriter.emit(Binary{"mul"}, {larger, factor});
}

// Rewrites a length or a standard deviation that is a result in itself, or that divides another tensor as in EvoNorm.
Status stabilize_root(Rewriter& rewriter, const Node& node, DeviationFinder& finder) {
  finder.visit(rewriter, node);
  const Deviation* root = finder.find_any(node.outputs[0]);
  const auto is_variance = [&](ValueId id) {
    return finder.find_any(id) != nullptr && finder.find_any(id)->form == Deviation::kVariance;
  };
  if (root == nullptr || root->form == Deviation::kVariance || !std::ranges::any_of(node.inputs, is_variance))
    return {};
  // Beyond these epsilons, the divisors below would leave fp16's range.
  constexpr Interval kEpsilons{0x1p-32, 16};
  for (const double epsilon : {root->inner, root->outer * root->outer}) {
    if (epsilon > 0 && !kEpsilons.contains(point(epsilon))) return {};
  }
  const Shape shape = rewriter.graph().type(node.outputs[0]).shape;
  const Shape& whole = rewriter.graph().type(root->x).shape;
  if (shape.product() * whole.permuted(root->axes).product() != whole.product()) return {};
  DGN_LET(const ValueId unit, normalized(rewriter, root->x, root->axes, 0, 1));
  DGN_LET(ValueId result, root_mean_square(rewriter, root->x, unit, root->axes));
  if (root->inner > 0) {
    DGN_LET(result, hypotenuse(rewriter, result, std::sqrt(root->inner)));
  }
  if (root->outer > 0) {
    DGN_LET(result, with_scalar(rewriter, "maximum", result, root->outer));
  }
  if (root->form == Deviation::kInverse) {
    DGN_LET(result, rewriter.emit(Unary{"reciprocal"}, {result}));
  }
  DGN_LET(result, with_scalar(rewriter, "mul", result, root->gain));
  return rewriter.replace(Reshape{shape}, {result});
}

// Returns the mean node that produces a value, looking through one reshape, or else null.
const Node* mean_behind(const Rewriter& rewriter, ValueId id) {
  const Node* reshape = made_by(rewriter, id, "reshape");
  return made_by(rewriter, reshape != nullptr ? reshape->inputs[0] : id, "mean");
}

// Rewrites mean(x * x) - mean(x)^2 as the mean square of x - mean(x), which can then be fused into a norm. The original
// difference would also cancel catastrophically in fp16 whenever the mean is large.
Status centre_variance(Rewriter& rewriter, const Node& node) {
  const Graph& graph = rewriter.graph();
  const TensorType type = graph.type(node.outputs[0]);
  if (node.op.name() != "sub" || !activation_of(node.op).empty() || type.dtype != DType::kFloat32) return {};
  const std::optional<ValueId> root = base_of_square(rewriter, node.inputs[1]);
  const Node* of_squares = mean_behind(rewriter, node.inputs[0]);
  const Node* mean = root ? mean_behind(rewriter, *root) : nullptr;
  if (of_squares == nullptr || mean == nullptr || graph.is_dynamic(*mean) || graph.type(node.inputs[0]) != type ||
      graph.type(*root) != type || base_of_square(rewriter, of_squares->inputs[0]) != mean->inputs[0] ||
      graph.type(of_squares->outputs[0]) != graph.type(mean->outputs[0]))
    return {};
  DGN_LET(ValueId result, rewriter.emit(Binary{"sub"}, {mean->inputs[0], mean->outputs[0]}));
  DGN_LET(result, rewriter.emit(Binary{"mul"}, {result, result}));
  DGN_LET(result, rewriter.emit(mean->op, {result}));
  return rewriter.replace(Reshape{type.shape}, {result});
}

}  // namespace

Status fuse_norms(Graph& graph) { return run_fuser(graph, false); }

Status fuse_all_norms(Graph& graph) {
  const size_t values_before = graph.values.size();
  DGN_TRY(Rewriter::run(graph, "centre variances", centre_variance));
  // Merging duplicates makes the model's own x - mean(x) the same value as the one inside the variance.
  if (graph.values.size() > values_before) {
    for (const auto pass : {canonicalize, merge_duplicates}) DGN_TRY(pass(graph));
  }
  DGN_TRY(run_fuser(graph, true));
  DeviationFinder finder;
  return Rewriter::run(graph, "stabilize roots",
                       [&](Rewriter& rewriter, const Node& node) { return stabilize_root(rewriter, node, finder); });
}

}  // namespace dragonet::passes
