#include <cmath>

#include "backends/qnn/compile/lowering.h"
#include "compiler/graph/value_ranges.h"
#include "ops/norm.h"
#include "ops/order.h"
#include "ops/reduce.h"

namespace dragonet::qnn {
namespace {

// Merges the leading axes if there are too many, for an operator that works along the last axis.
Ref as_rows(const Ref& x) {
  return x.rank() <= kPlainRank ? x : x.as({x.shape.product() / x.shape.back(), x.shape.back()});
}

Ref arg_reduce(Writer& w, const ops::ArgReduce& op, const Ref& x) {
  if (!op.largest && x.element == Element::kInt32)
    return arg_reduce(w, {true, op.axis}, binary(w, "sub", w.scalar(-1, x.element), x));
  const AlongAxis view(x.shape, op.axis);
  const Ref values = x.element == Element::kBool ? cast(w, x, Element::kFloat16) : x;
  return w.emit(op.largest ? "Argmax" : "Argmin", {values.as(view.shape)}, Element::kInt32, view.with_length(1),
                {number("axis", view.axis), flag("keep_dims", true)});
}

Ref cumulative_sum(Writer& w, const Ref& x, int64_t axis) {
  const AlongAxis view(x.shape, axis);
  return w.emit("CumulativeSum", {x.as(view.shape)},
                {number("axis", view.axis), flag("exclusive", false), flag("reverse", false)});
}

// A parallel scan: each round multiplies by the elements twice as far back as the round before.
Ref cumulative_product(Writer& w, Ref x, int64_t axis) {
  const int64_t length = x.shape[axis];
  for (int64_t back = 1; back < length; back *= 2) {
    const Ref later = binary(w, "mul", slice(w, x, axis, back, length - back), slice(w, x, axis, 0, length - back));
    x = concat(w, {slice(w, x, axis, 0, back), later}, axis);
  }
  return x;
}

Ref arg_sort(Writer& w, const ops::ArgSort& op, const Ref& x) {
  const Ref rows = as_rows(op.descending ? x : unary(w, {"neg"}, x));
  const Shape shape = AlongAxis(rows.shape, rows.rank() - 1).with_length(op.count);
  w.emit("TopK", {rows}, rows.element, shape, {number("k", op.count)});
  return w.add_result(Element::kInt32, shape);
}

Ref layer_norm(Writer& w, const ops::LayerNorm& op, const std::vector<Ref>& in);

// Computes an RMS norm as a LayerNorm of x concatenated with -x, which has a mean of zero and the mean square of x. On
// HTP this takes half the cycles of RmsNorm.
Ref mirrored_rms_norm(Writer& w, const ops::LayerNorm& op, const std::vector<Ref>& in) {
  const Ref x = as_rows(in[0]);
  const int64_t width = x.shape.back();
  const auto twice = [&](const Ref& numbers) {
    const TensorView given = numbers.value().view();
    return convert(w, w.tabulate(Element::kFloat16, {2 * width}, [&](int64_t i) { return given.get(i % width); }),
                   numbers.encoding);
  };
  // HTP's negation is slower than multiplying by -1.
  const Ref negated =
      w.emit_in(x.encoding, "ElementWiseMultiply", {x, w.scalar(-1).encoded({16, 0x1p-15, 0x8000})}, x.shape, {});
  ops::LayerNorm centred = op;
  centred.centred = true;
  const Ref both = layer_norm(w, centred, {concat(w, {x, negated}, x.rank() - 1), twice(in[1]), twice(in[2])});
  return slice(w, both, x.rank() - 1, 0, width);
}

bool gains_by_mirroring(const ops::LayerNorm& op, const std::vector<Ref>& in) {
  constexpr int64_t kLeastRows = 64;
  const Encoding& encoding = in[0].encoding;
  // Only a symmetric range holds both x and -x.
  return !op.centred && encoding.bits == 16 && encoding.zero == 0x8000 && in[1].constant && in[2].constant &&
         in[0].shape.product() >= kLeastRows * in[0].shape.back();
}

Ref layer_norm(Writer& w, const ops::LayerNorm& op, const std::vector<Ref>& in) {
  if (w.tactics().mirror_rms_norms && gains_by_mirroring(op, in)) return mirrored_rms_norm(w, op, in);
  const bool needs_matrix = in[0].rank() == 1 || (!op.centred && in[0].encoding.bits != 16 && in[0].rank() > 2 &&
                                                  works_around("rms_norm_axes"));
  const int64_t width = in[0].shape.back();
  const Ref x = needs_matrix ? in[0].as({in[0].shape.product() / width, width}) : as_rows(in[0]);
  Ref bias = in[2];
  if (x.encoding && !bias.constant) return w.refuse("on integers, the NPU needs a norm's bias to be constant", x.shape);
  if (x.encoding) {
    const ops::Interval range = bounds_of(bias.value().view());
    const auto scale = static_cast<float>(
        std::max(x.encoding.scale * in[1].encoding.scale, std::max(-range.low, range.high) / (1 << 30)));
    bias = w.per_tensor_constant(
        w.tabulate(Element::kInt32, bias.shape,
                   [&, given = in[2].value().view()](int64_t i) { return std::round(given.get(i) / scale); }),
        Element::kSigned32, scale);
  }
  return w.emit(op.centred ? "LayerNorm" : "RmsNorm", {x, in[1], bias},
                {real("epsilon", op.epsilon), w.list("axes", Dims{x.rank() - 1})});
}

}  // namespace

Ref reduce(Writer& w, std::string_view function, const Ref& x, const Dims& axes) {
  if (x.element == Element::kBool) {
    const char* same = function == "sum" || function == "amax" ? "amax" : "amin";
    return cast(w, reduce(w, same, cast(w, x, Element::kFloat16), axes), x.element);
  }
  Dims long_axes;
  Shape result = x.shape;
  for (const int64_t axis : axes) {
    if (std::exchange(result[axis], 1) > 1) long_axes.push_back(axis);
  }
  if (long_axes.empty()) return x;
  if (function == "prod") {
    const int64_t axis = long_axes[0];
    return reduce(w, function, slice(w, cumulative_product(w, x, axis), axis, x.shape[axis] - 1, 1), long_axes);
  }
  if (x.rank() > kPlainRank) {
    const AlongAxis view(x.shape, long_axes[0]);
    Shape rest = x.shape;
    rest[long_axes[0]] = 1;
    return reduce(w, function, reduce(w, function, x.as(view.shape), {view.axis}).as(rest), long_axes);
  }
  // HTP cannot compile a pool with a much larger window.
  constexpr int64_t kLargestWindow = 64;
  if (w.tactics().means_as_pools && function == "mean" && x.element == Element::kFloat16 && x.rank() == 4 &&
      long_axes == Dims{1, 2} && std::max(x.shape[1], x.shape[2]) <= kLargestWindow &&
      (x.shape[3] > 1 || !works_around("average_of_one_channel"))) {
    const Dims window = x.shape.slice(1, 3);
    return w.emit(
        "PoolAvg2d", {x}, x.element, result,
        {w.list("filter_size", window), w.list("stride", window), w.list("pad_amount", {0, 0, 0, 0}, {2, 2})});
  }
  const std::map<std::string_view, const char*> types = {
      {"sum", "ReduceSum"}, {"mean", "ReduceMean"}, {"amax", "ReduceMax"}, {"amin", "ReduceMin"}};
  if (!types.contains(function)) return w.refuse(cat("the NPU has no ", function), result);
  return w.emit(types.at(function), {x}, x.element, result, {w.list("axes", long_axes), flag("keep_dims", true)});
}

Ref softmax(Writer& w, const Ref& x, bool logarithm) {
  const Ref rows = as_rows(x);
  const Dims last = {rows.rank() - 1};
  if (!logarithm) return w.emit("Softmax", {rows}, {number("axis", last[0])}).as(x.shape);
  if (!works_around("wide_log_softmax")) return w.emit("LogSoftmax", {rows}, {number("axis", last[0])}).as(x.shape);
  // The sum has up to 65504 terms of at most 1, so it fits fp16.
  const Ref shifted = binary(w, "sub", rows, reduce(w, "amax", rows, last));
  return binary(w, "sub", shifted, unary(w, {"log"}, reduce(w, "sum", unary(w, {"exp"}, shifted), last))).as(x.shape);
}

Lowered lower_reduction(Writer& w, const NodeToLower& node) {
  const std::vector<Ref>& in = node.inputs;
  if (const auto* op = node.op.as<ops::Reduce>()) return {reduce(w, op->function, in[0], op->axes)};
  if (const auto* op = node.op.as<ops::ArgReduce>()) return {arg_reduce(w, *op, in[0])};
  if (const auto* op = node.op.as<ops::ArgSort>()) return {arg_sort(w, *op, in[0])};
  if (const auto* op = node.op.as<ops::Scan>(); op != nullptr && op->function == "cumsum")
    return {cumulative_sum(w, in[0], op->axis)};
  if (const auto* op = node.op.as<ops::Scan>(); op != nullptr && op->function == "cumprod")
    return {cumulative_product(w, in[0], op->axis)};
  if (const auto* op = node.op.as<ops::Softmax>()) return {softmax(w, in[0], op->logarithm)};
  if (const auto* op = node.op.as<ops::LayerNorm>()) return {layer_norm(w, *op, in)};
  return {};
}

}  // namespace dragonet::qnn
