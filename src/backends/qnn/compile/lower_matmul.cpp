#include <cmath>
#include <limits>

#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/run/narrowing.h"
#include "compiler/graph/value_ranges.h"
#include "ops/matmul.h"
#include "ops/reduce.h"

namespace dragonet::qnn {
namespace {

Shape batch_of(const Ref& x) { return x.shape.slice(0, x.rank() - 2); }
Shape matrix_of(const Ref& x) { return x.shape.slice(x.rank() - 2, x.rank()); }

Ref linear(Writer& w, const std::vector<Ref>& in) {
  const Ref& weight = in[ops::kWeight];
  const Ref& bias = in[ops::kBias];
  const bool is_image = in[0].rank() == 4 && in[0].shape[1] > 1 && in[0].shape[2] > 1;
  if (is_image && weight.constant && w.tactics().linears_as_convs) return pointwise_conv(w, in[0], weight, bias);
  const Ref rows = in[0].as({in[0].shape.product() / weight.shape[1], weight.shape[1]});
  const Shape result = {rows.shape[0], weight.shape[0]};
  if (rows.encoding && (w.quantization()->weight->multipliers.empty() || !works_around("block_fully_connected"))) {
    const auto [quantized, quantized_bias] = integer_parameters(w, rows.encoding, weight, 0, bias);
    return w.emit("FullyConnected", {rows, quantized, quantized_bias}, rows.element, result);
  }
  if (rows.encoding) return pointwise_conv(w, rows.as(rows.shape.with_rank(4)), weight, bias);
  if (!weight.constant || !bias.constant) return binary(w, "add", matmul(w, rows, weight, true), bias);
  return w.emit("FullyConnected", {rows, weight, bias}, rows.element, result);
}

bool has_infinity(const TensorView& tensor) {
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) {
    if (std::isinf(tensor.get(i))) return true;
  }
  return false;
}

// Returns 1 for each query that sees at least one key, and 0 for the others. Returns nothing if all are known to see
// one.
std::optional<Ref> unmasked_queries(Writer& w, const Ref& mask) {
  if (mask.constant) {
    const Result<Tensor> largest = transformed(mask.value(), ops::Reduce{"amax", {3}});
    if (largest.ok() && !has_infinity(largest->view())) return std::nullopt;
  }
  // This threshold separates a saturated infinity from a saturated finite mask, even if two finite masks were added.
  const double infinite_below = w.dialect().stores_fp32 ? -kInfinity : -(2 * kLargeMask + kInfiniteMask) / 2;
  return cast(w, binary(w, "gt", reduce(w, "amax", mask, {3}), infinite_below), Element::kFloat16);
}

bool is_all_ones(const Ref& x) {
  const ops::Interval bounds = x.constant ? bounds_of(x.constant->view()) : ops::Interval{0, 0};
  return bounds.low == 1 && bounds.high == 1;
}

Ref attention(Writer& w, const ops::Attention& op, const std::vector<Ref>& in, const Shape& shape) {
  // The quantizer computes which queries see a key as an attention whose values are all ones.
  if (in.size() > 3 && !op.causal && is_all_ones(in[2])) {
    if (const auto unmasked = unmasked_queries(w, in[3].as(in[3].shape.with_rank(4))))
      return expand(w, *unmasked, shape);
  }
  const Shape& q = in[0].shape;
  const int64_t key_heads = in[1].shape[1];
  const int64_t keys = in[1].shape[2];
  // The query heads that share a key head are stacked as rows. Scaling first keeps the scores inside fp16.
  const Shape stacked = {q[0], key_heads, q[1] / key_heads * q[2]};
  const Ref queries = binary(w, "mul", in[0], op.scale).as(stacked + Shape{q[3]});
  Ref scores = matmul(w, queries, in[1], true).as({q[0], q[1], q[2], keys});
  std::optional<Ref> mask;
  if (in.size() > 3) mask = in[3].as(in[3].shape.with_rank(4));
  if (op.causal) {
    const Ref triangle = w.tabulate(Element::kFloat16, {1, 1, q[2], keys}, [&](int64_t i) {
      return i % keys <= i / keys ? 0 : -std::numeric_limits<double>::infinity();
    });
    const Ref both = mask ? binary(w, "add", *mask, triangle) : triangle;
    mask = mask && !w.dialect().stores_fp32 ? binary(w, "maximum", both, -kInfiniteMask) : both;
  }
  // fp32 keeps infinities, and the softmax of a row of them would be NaN.
  const bool has_infinities = w.dialect().stores_fp32 && in.size() > 3;
  if (mask)
    scores = binary(w, "add", scores,
                    has_infinities ? binary(w, "maximum", *mask, -std::numeric_limits<float>::max()) : *mask);
  const Ref result = matmul(w, softmax(w, scores).as(stacked + Shape{keys}), in[2]).as(shape);
  const std::optional<Ref> unmasked = mask ? unmasked_queries(w, *mask) : std::nullopt;
  return unmasked ? binary(w, "mul", result, *unmasked) : result;
}

}  // namespace

Parameters matmul_parameters(bool transpose_b) {
  if (!transpose_b && !works_around("implicit_transposes")) return {};
  return {flag("transpose_in0", false), flag("transpose_in1", transpose_b)};
}

Ref matmul(Writer& w, const Ref& a, const Ref& b, bool transpose_b) {
  const Result<Shape> batch = broadcast(batch_of(a), batch_of(b));
  if (!batch.ok() || !is_real(a.element)) return w.refuse("the NPU multiplies only float matrices");
  const Shape matrix = {matrix_of(a)[0], matrix_of(b)[transpose_b ? 0 : 1]};
  const auto product = [&](const Ref& left, const Ref& right) {
    const Shape shape = left.shape.slice(0, left.rank() - 1) + Shape{matrix[1]};
    return w.emit("MatMul", {left, right}, a.element, shape, matmul_parameters(transpose_b)).as(*batch + matrix);
  };
  // A single head keeps its four axes, because the NPU would copy it to drop them.
  if (batch_of(b).product() == 1 &&
      (b.constant || a.rank() != kPlainRank || b.rank() != kPlainRank || batch->product() > 1))
    return product(a.as({batch->product() * matrix[0], a.shape.back()}), b.as(matrix_of(b)));
  const Shape folded = batch->size() <= kPlainRank - 2 ? *batch : Shape{batch->product()};
  const auto whole = [&](const Ref& x) { return expand(w, x, *batch + matrix_of(x)).as(folded + matrix_of(x)); };
  const Ref left = whole(a);
  return product(left, whole(b));
}

Lowered lower_matmul(Writer& w, const NodeToLower& node) {
  if (const auto* op = node.op.as<ops::Linear>()) return {unary(w, op->activation, linear(w, node.inputs))};
  if (node.op.as<ops::MatMul>() != nullptr) return {matmul(w, node.inputs[0], node.inputs[1])};
  if (const auto* op = node.op.as<ops::Attention>()) return {attention(w, *op, node.inputs, node.shape())};
  return {};
}

}  // namespace dragonet::qnn
