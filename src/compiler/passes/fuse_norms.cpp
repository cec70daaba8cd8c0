#include <cmath>

#include "compiler/passes/deviations.h"
#include "compiler/passes/passes.h"
#include "ops/binary.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/reduce.h"

namespace dragonet::passes {
namespace {

using namespace ops;

// fp16 keeps four bits of a number this small, so it cannot tell where such an epsilon stands.
constexpr double kNegligibleDeviation = 0x1p-20;
// It stands for no epsilon, and keeps a row of zeros at zero.
constexpr double kLeastEpsilon = 1e-24;

Result<ValueId> with_scalar(Rewriter& rewriter, const char* function, ValueId x, double number) {
  DGN_LET(const ValueId operand, rewriter.filled({DType::kFloat32}, number));
  return rewriter.emit(Binary{function}, {x, operand});
}

// The tensor that `x` is the centred form of, along these axes.
std::optional<ValueId> before_centring(const Rewriter& rewriter, ValueId x, const Dims& axes) {
  const Node* difference = made_by(rewriter, x, "sub");
  const Node* mean = difference != nullptr ? made_by(rewriter, difference->inputs[1], "mean") : nullptr;
  if (mean == nullptr || mean->inputs[0] != difference->inputs[0]) return std::nullopt;
  Dims own = mean->op.as<Reduce>()->axes;
  std::ranges::sort(own);
  return own == axes ? std::optional(difference->inputs[0]) : std::nullopt;
}

// gain * x / sqrt(mean(x * x, axes) + epsilon), with those axes moved last for the norm.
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
  DGN_LET(rows,
          rewriter.emit(LayerNorm{uncentred.has_value(), std::max(epsilon, kLeastEpsilon)}, {rows, weight, bias}));
  if (is_last_axis) return rows;
  DGN_LET(rows, rewriter.emit(Reshape{shape.permuted(order)}, {rows}));
  return rewriter.emit(Transpose{inverse(order)}, {rows});
}

// sqrt(mean(x * x)) is mean(x * unit), where `unit` is x normalised. That has no square to overflow or underflow.
Result<ValueId> root_mean_square(Rewriter& rewriter, ValueId x, ValueId unit, const Dims& axes) {
  DGN_LET(const ValueId products, rewriter.emit(Binary{"mul"}, {x, unit}));
  return rewriter.emit(Reduce{"mean", axes}, {products});
}

// x / (d + e) is (x / d) * t / (t + 1), and x / max(d, e) is (x / d) * min(t, 1), with t = d / e.
Result<ValueId> normalized_with_outer_epsilon(Rewriter& rewriter, const Deviation& by, double gain) {
  // From here on, t / (t + 1) is 1 in fp16.
  constexpr double kLargestRatio = 4096;
  DGN_LET(const ValueId unit, normalized(rewriter, by.x, by.axes, 0, 1));
  DGN_LET(ValueId share, root_mean_square(rewriter, by.x, unit, by.axes));
  DGN_LET(share, rewriter.emit(Unary{"clamp", 0, by.outer * (by.outer_is_floor ? 1 : kLargestRatio)}, {share}));
  // The reciprocal of an epsilon may itself be beyond fp16.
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

// A norm times a constant for each channel becomes that norm's weight.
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

  static Status replace(Rewriter& rewriter, const Deviation& by, ValueId weight) {
    const double gain = by.form == Deviation::kInverse ? by.gain : 1 / by.gain;
    DGN_LET(ValueId result, by.outer > kNegligibleDeviation
                                ? normalized_with_outer_epsilon(rewriter, by, gain)
                                : normalized(rewriter, by.x, by.axes, by.inner + by.outer * by.outer, gain));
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

// A length or a standard deviation that is wanted for itself.
Status stabilize_root(Rewriter& rewriter, const Node& node, DeviationFinder& finder) {
  finder.visit(rewriter, node);
  const Deviation* root = finder.find_any(node.outputs[0]);
  if (root == nullptr || root->form != Deviation::kRoot || root->inner != 0 || root->outer != 0) return {};
  const Shape shape = rewriter.graph().type(node.outputs[0]).shape;
  const Shape& whole = rewriter.graph().type(root->x).shape;
  if (shape.product() * whole.permuted(root->axes).product() != whole.product()) return {};
  DGN_LET(const ValueId unit, normalized(rewriter, root->x, root->axes, 0, 1));
  DGN_LET(ValueId result, root_mean_square(rewriter, root->x, unit, root->axes));
  DGN_LET(result, with_scalar(rewriter, "mul", result, root->gain));
  return rewriter.replace(Reshape{shape}, {result});
}

}  // namespace

Status fuse_norms(Graph& graph) { return run_fuser(graph, false); }

Status fuse_all_norms(Graph& graph) {
  DGN_TRY(run_fuser(graph, true));
  DeviationFinder finder;
  return Rewriter::run(graph, "stabilize roots",
                       [&](Rewriter& rewriter, const Node& node) { return stabilize_root(rewriter, node, finder); });
}

}  // namespace dragonet::passes
