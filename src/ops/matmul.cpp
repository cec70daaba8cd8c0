#include "ops/matmul.h"

#include "base/strided.h"
#include "ops/strided_attention.h"

namespace dragonet::ops {
namespace {

double dot(const TensorView& a, int64_t a_start, const TensorView& b, int64_t b_start, int64_t b_stride,
           int64_t length) {
  double sum = 0;
  for (int64_t k = 0; k < length; ++k) sum += a.get(a_start + k) * b.get(b_start + k * b_stride);
  return sum;
}

Shape batch_of(const Shape& matrices) { return matrices.slice(0, matrices.size() - 2); }

}  // namespace

Result<Types> infer_epilogue(TypeList inputs, const Shape& result, int64_t channels, const Activation& activation) {
  DGN_TRY(expect_floats(inputs));
  DGN_REQUIRE(inputs[kBias].shape == Shape{channels}, "the bias must have ", channels, " elements");
  DGN_REQUIRE(inputs.size() <= kResidual || inputs[kResidual].shape == result,
              "the residual must have the result's shape, ", result);
  DGN_TRY(activation.validate(inputs[0].dtype));
  return Types{{inputs[0].dtype, result}};
}

Traits layer_traits(const Activation& activation) {
  // An infinite input reaches the output channels with both signs, so it survives an activation that is unbounded on
  // either side.
  const bool spreads = !activation.apply(kEverything).is_finite();
  return {.spreads_infinity = spreads ? kFirstOperand : Operands(),
          .scaling = activation.commutes_with_scale() ? Scaling::kBilinear : Scaling::kUnknown,
          .is_matmul = true};
}

Interval layer_bound(const Activation& activation, Intervals operands, TypeList inputs) {
  const Shape& weight = inputs[kWeight].shape;
  const auto depth = static_cast<double>(weight.slice(1, weight.size()).product());
  Interval sum = operands[0] * operands[kWeight] * Interval{0, depth};
  for (const Interval& added : operands.subspan(kBias)) sum = sum + added;
  return activation.apply(sum);
}

Result<Types> Linear::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 3, 4));
  Shape shape = inputs[0].shape;
  const Shape& weight = inputs[kWeight].shape;
  DGN_REQUIRE(!shape.empty() && weight.size() == 2 && weight[1] == shape.back(),
              "the weight must be [N, K] for an input of [..., K]");
  shape.back() = weight[0];
  return infer_epilogue(inputs, shape, weight[0], activation);
}

Status Linear::evaluate(Views inputs, Views outputs) const {
  const int64_t columns = inputs[kWeight].shape()[0];
  const int64_t depth = inputs[kWeight].shape()[1];
  const auto activate = activation.bind();
  for (int64_t i = 0, count = outputs[0].type.elements(); i < count; ++i) {
    const int64_t column = i % columns;
    const double product = dot(inputs[0], i / columns * depth, inputs[kWeight], column * depth, 1, depth);
    const double residual = inputs.size() > kResidual ? inputs[kResidual].get(i) : 0;
    outputs[0].set(i, activate(product + inputs[kBias].get(column) + residual));
  }
  return {};
}

double Linear::work(TypeList inputs, TypeList outputs) {
  return static_cast<double>(outputs[0].elements()) * static_cast<double>(inputs[0].shape.back());
}

Status expect_routed_rows(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 4, 4));
  DGN_REQUIRE(inputs[0].rank() == 2 && inputs[kChoices].dtype == DType::kInt64 &&
                  inputs[kChoices].shape == inputs[0].shape.slice(0, 1),
              "the input must be a matrix, with one int64 choice for each row");
  return {};
}

Status expect_choices(const TensorView& choices, int64_t experts) {
  for (const int64_t choice : std::span(choices.as<int64_t>(), choices.type.elements()))
    DGN_REQUIRE(choice >= 0 && choice < experts, "the choice ", choice, " is out of range for ", experts, " experts");
  return {};
}

Result<Types> RoutedLinear::infer(TypeList inputs) const {
  DGN_TRY(expect_routed_rows(inputs));
  DGN_LET(Types results, Linear().infer(inputs.first(kChoices)));
  int64_t& columns = results[0].shape[1];
  DGN_REQUIRE(experts > 0 && columns % experts == 0, "the weight's rows do not divide evenly among ", experts,
              " experts");
  columns /= experts;
  return results;
}

Status RoutedLinear::evaluate(Views inputs, Views outputs) const {
  DGN_TRY(expect_choices(inputs[kChoices], experts));
  const int64_t columns = outputs[0].shape()[1];
  const int64_t depth = inputs[0].shape()[1];
  for (int64_t i = 0, count = outputs[0].type.elements(); i < count; ++i) {
    const int64_t channel = inputs[kChoices].as<int64_t>()[i / columns] * columns + i % columns;
    const double product = dot(inputs[0], i / columns * depth, inputs[kWeight], channel * depth, 1, depth);
    outputs[0].set(i, product + inputs[kBias].get(channel));
  }
  return {};
}

Result<Types> MatMul::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 2, 2));
  DGN_TRY(expect_same_dtype(inputs));
  const Shape& a = inputs[0].shape;
  const Shape& b = inputs[1].shape;
  DGN_REQUIRE(a.size() >= 2 && b.size() >= 2 && a.back() == b[b.size() - 2],
              "the inputs must be [..., M, K] and [..., K, N]");
  DGN_LET(const Shape batch, broadcast(batch_of(a), batch_of(b)));
  return Types{{inputs[0].dtype, batch + Shape{a[a.size() - 2], b.back()}}};
}

Status MatMul::evaluate(Views inputs, Views outputs) {
  const TensorView& a = inputs[0];
  const TensorView& b = inputs[1];
  const int rank = outputs[0].type.rank();
  const int64_t depth = a.shape().back();
  const int64_t columns = b.shape().back();
  Dims a_strides = broadcast_strides(a.shape(), rank);
  Dims b_strides = broadcast_strides(b.shape(), rank);
  a_strides[rank - 1] = b_strides[rank - 2] = 0;
  Walk<2> walk(outputs[0].shape(), {a_strides, b_strides});
  for (int64_t i = 0, count = walk.count(); i < count; ++i, walk.next()) {
    if (is_float(a.type.dtype)) {
      outputs[0].set(i, dot(a, walk[0], b, walk[1], columns, depth));
      continue;
    }
    uint64_t sum = 0;
    for (int64_t k = 0; k < depth; ++k) {
      sum += static_cast<uint64_t>(a.get_integer(walk[0] + k)) *
             static_cast<uint64_t>(b.get_integer(walk[1] + k * columns));
    }
    outputs[0].set_integer(i, static_cast<int64_t>(sum));
  }
  return {};
}

Result<Types> Attention::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 3, 4));
  DGN_TRY(expect_floats(inputs));
  const Shape& q = inputs[0].shape;
  const Shape& k = inputs[1].shape;
  const Shape& v = inputs[2].shape;
  DGN_REQUIRE(q.size() == 4 && k.size() == 4 && v.size() == 4 && k[0] == q[0] && k[1] > 0 && q[1] % k[1] == 0 &&
                  k[3] == q[3] && k.slice(0, 3) == v.slice(0, 3),
              "the queries, keys and values must be [B, H, L, E], [B, G, S, E] and [B, G, S, V], where G divides H");
  if (inputs.size() > 3) {
    const Shape scores = {q[0], q[1], q[2], k[2]};
    DGN_LET(const Shape masked, broadcast(inputs[3].shape, scores));
    DGN_REQUIRE(masked == scores, "the mask does not broadcast to ", scores);
  }
  return Types{{inputs[0].dtype, {q[0], q[1], q[2], v[3]}}};
}

Status Attention::evaluate(Views inputs, Views outputs) const {
  return StridedAttention::dense(*this, inputs[0].shape(), inputs[1].shape(), inputs[2].shape())
      .evaluate(inputs, outputs);
}

double Attention::work(TypeList inputs, TypeList outputs) {
  return static_cast<double>(inputs[0].elements() + outputs[0].elements()) * static_cast<double>(inputs[1].shape[2]);
}

void add_matmul(OpRegistry& registry) {
  registry.add<Linear>();
  registry.add<RoutedLinear>();
  registry.add<MatMul>();
  registry.add<Attention>();
  registry.add<StridedAttention>();
}

}  // namespace dragonet::ops
