#include "ops/reduce.h"

#include "base/strided.h"

namespace dragonet::ops {
namespace {

struct ReduceFunction {
  std::string_view name;
  Fold fold;
  Traits traits;
  Interval (*bound)(Interval element, double count);
  bool averages = false;
};

Interval like_an_element(Interval element, double /*count*/) { return element; }
Interval like_a_sum(Interval element, double count) { return element * point(count); }
Interval like_a_product(Interval element, double count) {
  return around_zero(std::pow(std::max(element.magnitude(), 1.0), count));
}

constexpr ReduceFunction kReduceFunctions[] = {
    {"sum", Fold::kSum, {.scaling = Scaling::kCommutes, .wholeness = Wholeness::kIfOperandsAre}, like_a_sum},
    {"mean", Fold::kSum, {.scaling = Scaling::kCommutes}, like_an_element, true},
    {"prod", Fold::kProduct, {.wholeness = Wholeness::kIfOperandsAre}, like_a_product},
    {"amax", Fold::kMax, kKeepsExtremes, like_an_element},
    {"amin", Fold::kMin, kKeepsExtremes, like_an_element},
};

const ReduceFunction& find_reduction(std::string_view name) {
  return *std::ranges::find(kReduceFunctions, name, &ReduceFunction::name);
}

template <class T>
T fold_elements(Fold fold, Walk<1>& walk, auto element) {
  T total = fold == Fold::kProduct ? 1 : 0;
  for (int64_t i = 0, count = walk.count(); i < count; ++i, walk.next()) {
    total = i == 0 ? element(walk[0]) : combine<T>(fold, total, element(walk[0]));
  }
  return total;
}

}  // namespace

Traits Reduce::traits() const { return find_reduction(function).traits; }
Fold Reduce::fold() const { return find_reduction(function).fold; }
bool Reduce::averages() const { return find_reduction(function).averages; }

Interval Reduce::bound(Intervals operands, TypeList inputs) const {
  return find_reduction(function).bound(operands[0], static_cast<double>(inputs[0].shape.permuted(axes).product()));
}

Result<Types> Reduce::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  if (averages()) DGN_TRY(expect_floats(inputs));
  TensorType result = inputs[0];
  for (const int64_t axis : axes) {
    DGN_TRY(expect_axis(axis, result));
    DGN_REQUIRE(result.shape[axis] > 0 || fold() <= Fold::kProduct, "axis ", axis, " is empty");
    result.shape[axis] = 1;
  }
  return Types{result};
}

Status Reduce::evaluate(Views inputs, Views outputs) const {
  const TensorView& x = inputs[0];
  const Fold fold = this->fold();
  const Dims strides = dense_strides(x.shape());
  Shape reduced = Dims::filled(x.type.rank(), 1);
  for (const int64_t axis : axes) reduced[axis] = x.shape()[axis];
  const double divisor = averages() ? static_cast<double>(reduced.product()) : 1;
  Walk<1> kept(outputs[0].shape(), {strides});
  Walk<1> within(reduced, {strides});
  for (int64_t i = 0, count = kept.count(); i < count; ++i, kept.next()) {
    if (is_float(x.type.dtype)) {
      outputs[0].set(i, fold_elements<double>(fold, within, [&](int64_t at) { return x.get(kept[0] + at); }) / divisor);
    } else {
      outputs[0].set_integer(
          i, fold_elements<int64_t>(fold, within, [&](int64_t at) { return x.get_integer(kept[0] + at); }));
    }
  }
  return {};
}

Result<Types> ArgReduce::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_TRY(expect_axis(axis, inputs[0]));
  Shape shape = inputs[0].shape;
  DGN_REQUIRE(shape[axis] > 0, "axis ", axis, " is empty");
  shape[axis] = 1;
  return Types{{DType::kInt64, shape}};
}

Status ArgReduce::evaluate(Views inputs, Views outputs) const {
  const TensorView& x = inputs[0];
  const AxisSplit split(x.shape(), axis);
  for (int64_t line = 0; line < split.lines(); ++line) {
    const int64_t start = split.line_start(line);
    int64_t best = 0;
    for (int64_t i = 1; i < split.length; ++i) {
      const int64_t here = start + i * split.inner;
      const int64_t there = start + best * split.inner;
      if (is_float(x.type.dtype) ? beats(x.get(here), x.get(there), largest)
                                 : beats(x.get_integer(here), x.get_integer(there), largest)) {
        best = i;
      }
    }
    outputs[0].set_integer(line, best);
  }
  return {};
}

void add_reduce(OpRegistry& registry) {
  for (const ReduceFunction& function : kReduceFunctions) registry.add(Reduce{std::string(function.name)});
  for (const bool largest : {true, false}) registry.add(ArgReduce{largest});
}

}  // namespace dragonet::ops
