#include "ops/order.h"

#include <numeric>

#include "ops/fold.h"

namespace dragonet::ops {
namespace {

// Returns whether element `a` is larger than element `b` (smaller, if `largest` is false). NaN beats every number.
bool beats_at(const TensorView& x, int64_t a, int64_t b, bool largest) {
  return is_float(x.type.dtype) ? beats(x.get(a), x.get(b), largest)
                                : beats(x.get_integer(a), x.get_integer(b), largest);
}

double log_add_exp(double a, double b) {
  if (a == b && std::isinf(a)) return a;
  return std::max(a, b) + std::log1p(std::exp(-std::fabs(a - b)));
}

}  // namespace

Result<Types> Scan::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_TRY(expect_axis(axis, inputs[0]));
  if (function == "logcumsumexp") DGN_TRY(expect_floats(inputs));
  return Types{{function.starts_with("arg") ? DType::kInt64 : inputs[0].dtype, inputs[0].shape}};
}

Status Scan::evaluate(Views inputs, Views outputs) const {
  const TensorView& x = inputs[0];
  const AxisSplit split(x.shape(), axis);
  const bool positions = function.starts_with("arg");
  const bool largest = function == "argcummax";
  const bool logarithmic = function == "logcumsumexp";
  const Fold fold = function == "cumprod" ? Fold::kProduct : Fold::kSum;
  for (int64_t line = 0; line < split.lines(); ++line) {
    const int64_t start = split.line_start(line);
    double real = x.get(start);
    int64_t integer = positions ? 0 : x.get_integer(start);
    for (int64_t i = 0; i < split.length; ++i) {
      const int64_t at = start + i * split.inner;
      if (positions) {
        if (!beats_at(x, start + integer * split.inner, at, largest)) integer = i;
        outputs[0].set_integer(at, integer);
      } else if (is_float(x.type.dtype)) {
        if (i > 0) real = logarithmic ? log_add_exp(real, x.get(at)) : combine(fold, real, x.get(at));
        outputs[0].set(at, real);
      } else {
        if (i > 0) integer = combine(fold, integer, x.get_integer(at));
        outputs[0].set_integer(at, integer);
      }
    }
  }
  return {};
}

Traits Scan::traits() const {
  if (function.starts_with("arg")) return {.decision = Decision::kOrders};
  if (function == "cumsum") return {.scaling = Scaling::kCommutes, .wholeness = Wholeness::kIfOperandsAre};
  return {};
}

Interval Scan::bound(Intervals operands, TypeList inputs) const {
  const auto length = static_cast<double>(inputs[0].shape[axis]);
  if (function.starts_with("arg")) return {0, length};
  return function == "cumsum" ? operands[0] * Interval{1, length} : kEverything;
}

Result<Types> ArgSort::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  Shape shape = inputs[0].shape;
  DGN_REQUIRE(!shape.empty() && count >= 0 && count <= shape.back(), "the last axis does not have the ", count,
              " elements that are asked for");
  shape.back() = count;
  return Types{{DType::kInt64, shape}};
}

Status ArgSort::evaluate(Views inputs, Views outputs) const {
  const TensorView& x = inputs[0];
  const int64_t length = x.shape().back();
  for (int64_t line = 0; line < x.type.elements() / length; ++line) {
    const auto comes_first = [&](int64_t a, int64_t b) {
      if (beats_at(x, line * length + a, line * length + b, true)) return descending;
      return beats_at(x, line * length + b, line * length + a, true) ? !descending : a < b;
    };
    // The output row serves as a heap of the best indices so far, so nothing is allocated.
    const std::span best(outputs[0].as<int64_t>() + line * count, count);
    std::iota(best.begin(), best.end(), 0);
    if (count < length) std::ranges::make_heap(best, comes_first);
    for (int64_t next = count; next < length; ++next) {
      if (!comes_first(next, best.front())) continue;
      std::ranges::pop_heap(best, comes_first);
      best.back() = next;
      std::ranges::push_heap(best, comes_first);
    }
    std::ranges::sort(best, comes_first);
  }
  return {};
}

void add_order(OpRegistry& registry) {
  for (const char* function : {"cumsum", "cumprod", "logcumsumexp", "argcummax", "argcummin"})
    registry.add(Scan{function});
  registry.add<ArgSort>();
}

}  // namespace dragonet::ops
