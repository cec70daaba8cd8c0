#include <cmath>
#include <limits>
#include <map>
#include <numbers>

#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/compile/rewrites.h"
#include "backends/qnn/run/narrowing.h"
#include "base/half.h"
#include "compiler/graph/value_ranges.h"
#include "ops/binary.h"
#include "ops/quantized.h"

namespace dragonet::qnn {
namespace {

using Names = std::map<std::string_view, const char*>;

const Names kUnaryNames = {
    {"abs", "ElementWiseAbs"},
    {"atan", "ElementWiseAtan"},
    {"ceil", "ElementWiseCeil"},
    {"cos", "ElementWiseCos"},

    {"floor", "ElementWiseFloor"},
    {"gelu", "Gelu"},
    {"hardswish", "HardSwish"},

    {"neg", "ElementWiseNeg"},
    {"relu", "Relu"},
    {"round", "ElementWiseRound"},
    {"rsqrt", "ElementWiseRsqrt"},
    {"sigmoid", "Sigmoid"},
    {"sin", "ElementWiseSin"},
    {"sqrt", "ElementWiseSquareRoot"},
    {"tanh", "Tanh"},
    {"gelu_tanh", "Gelu"},  // The two differ by less than fp16's rounding.
};

const Names kArithmeticNames = {
    {"add", "ElementWiseAdd"},    {"sub", "ElementWiseSubtract"},    {"mul", "ElementWiseMultiply"},
    {"div", "ElementWiseDivide"}, {"maximum", "ElementWiseMaximum"}, {"minimum", "ElementWiseMinimum"},
    {"pow", "ElementWisePower"},
};

const Names kComparisonNames = {
    {"eq", "ElementWiseEqual"},     {"ne", "ElementWiseNotEqual"}, {"lt", "ElementWiseLess"},
    {"le", "ElementWiseLessEqual"}, {"gt", "ElementWiseGreater"},  {"ge", "ElementWiseGreaterEqual"},
};

const Names kLogicNames = {
    {"bitwise_and", "ElementWiseAnd"}, {"mul", "ElementWiseAnd"}, {"minimum", "ElementWiseAnd"},
    {"bitwise_or", "ElementWiseOr"},   {"add", "ElementWiseOr"},  {"maximum", "ElementWiseOr"},
};

const char* find(const Names& names, std::string_view name) {
  const auto found = names.find(name);
  return found != names.end() ? found->second : nullptr;
}

// Merges neighbouring axes along which each operand either varies throughout or is broadcast throughout.
Shape merge_axes(const Shape& result, std::vector<Ref>& operands) {
  Shape merged;
  std::vector<Shape> shapes(operands.size());
  for (int axis = 0; axis < result.size(); ++axis) {
    if (result[axis] == 1) continue;
    bool joins = !merged.empty();
    for (size_t k = 0; k < operands.size() && joins; ++k)
      joins = (shapes[k].back() == 1) == (operands[k].shape[axis] == 1);
    const auto extend = [&](Shape& shape, int64_t size) {
      if (!joins) shape.push_back(1);
      shape.back() *= size;
    };
    extend(merged, result[axis]);
    for (size_t k = 0; k < operands.size(); ++k) extend(shapes[k], operands[k].shape[axis]);
  }
  for (size_t k = 0; k < operands.size(); ++k) operands[k].shape = shapes[k];
  return merged;
}

Ref elementwise(Writer& w, const char* type, std::vector<Ref> operands, Element element, Parameters parameters = {}) {
  Shape result;
  for (const Ref& operand : operands) {
    const Result<Shape> wider = broadcast(result, operand.shape);
    if (wider.ok()) result = *wider;
  }
  for (Ref& operand : operands) operand.shape = operand.shape.with_rank(result.size());
  Shape shape = result.size() > kPlainRank ? merge_axes(result, operands) : result;
  if (shape.size() > kPlainRank) {
    for (Ref& operand : operands) operand = expand(w, operand, shape).as({shape.product()});
    shape = {shape.product()};
  }
  return w.emit(type, operands, element, shape, std::move(parameters)).as(result);
}

Ref prelu(Writer& w, const Ref& x, const Ref& slope) {
  // QNN's Prelu takes one slope, or one for each position along the last axis.
  const int64_t count = slope.shape.product();
  if (x.rank() > 0 && x.rank() <= kPlainRank && slope.rank() <= x.rank() &&
      (count == 1 || (count == slope.shape.back() && count == x.shape.back()))) {
    return w.emit("Prelu", {x, slope.as({count})});
  }
  return binary(w, "add", unary(w, {"relu"}, x), binary(w, "mul", binary(w, "minimum", x, 0.0), slope));
}

Ref hardsigmoid(Writer& w, const Ref& x) {
  constexpr int64_t kHardSigmoid = 2;
  return elementwise(w, "ElementWiseNeuron", {x}, x.element,
                     {number("operation", kHardSigmoid), real("alpha", 1.0 / 6), real("beta", 0.5)});
}

bool fuses_wrongly(const Writer& w, const Ref& x, const Ref& gate) {
  const bool is_tall = x.rank() >= 3 && x.rank() <= kPlainRank && x.shape[x.rank() - 3] > kMostGatedRows;
  return is_tall && x.encoding.bits == 16 && !x.constant && !gate.constant && x.shape == gate.shape &&
         w.is_result_of("Sigmoid", gate) && works_around("tall_silu");
}

// Requantizes `x` with a slightly larger scale, so that HTP does not recognise the copy as `x`.
Ref distinct_copy(Writer& w, const Ref& x) {
  return convert(w, x, {x.encoding.bits, static_cast<float>(x.encoding.scale * 1.125), x.encoding.zero});
}

std::vector<Ref> unfused_factors(Writer& w, const Ref& a, const Ref& b) {
  if (fuses_wrongly(w, a, b)) return {distinct_copy(w, a), b};
  if (fuses_wrongly(w, b, a)) return {a, distinct_copy(w, b)};
  return {a, b};
}

// Lowers a function of quantized values, which must be a single QNN operator.
Ref quantized_unary(Writer& w, const ops::Unary& op, const Ref& x) {
  const std::string_view name = op.function;
  if (const auto bounds = op.clamp()) {
    // Requantizing to a range inside the bounds already clamps.
    const Encoding& result = w.quantization()->output;
    const double slack = result.scale / 2;
    if (result.low() >= bounds->low - slack && result.high() <= bounds->high + slack) return convert(w, x, result);
    const Parameters limits = {real("min_value", std::max(bounds->low, result.low())),
                               real("max_value", std::min(bounds->high, result.high()))};
    w.allow_another_computation();
    return elementwise(w, "ReluMinMax", {x}, x.element, limits);
  }
  if (const char* type = find(kUnaryNames, name)) return elementwise(w, type, {x}, x.element);
  if (name == "exp") return elementwise(w, "ElementWiseExp", {x}, x.element);
  if (name == "elu") return elementwise(w, "Elu", {x}, x.element, {real("alpha", op.alpha)});
  if (name == "leaky_relu") return prelu(w, x, w.scalar(op.alpha));
  if (name == "hardsigmoid") return hardsigmoid(w, x);
  return w.refuse(cat("the NPU has no ", name, " on integers"), x.shape);
}

// Float formulas for the functions that QNN lacks or computes badly.
class Formulas {
 public:
  explicit Formulas(Writer& w) : w_(w) {}

  std::optional<Ref> unary(const ops::Unary& op, const Ref& x) const {
    const std::string_view name = op.function;
    if (w_.dialect().stores_fp32) {
      if (name == "exp" || name == "log")
        return elementwise(w_, name == "exp" ? "ElementWiseExp" : "ElementWiseLog", {x}, x.element);
      if (name == "gelu_tanh")
        return times(x, of("sigmoid", times(x, plus(times(times(x, x), kGeluSlope * 0.044715), kGeluSlope))));
      if (name == "erf" || name == "erfc")
        return w_.refuse(cat("QNN has no ", name, " that is as exact as fp32"), x.shape);
    }
    if (const auto formula = w_.is_precise() ? precise(op, x) : std::nullopt) return formula;
    // The clamp changes no result, since tanh is 1 in fp16 from 5 on.
    if (name == "tanh" && !w_.dialect().stores_fp32 && works_around("fused_tanh"))
      return elementwise(w_, "Tanh", {clamp(x, -8, 8)}, x.element);
    if (const char* type = find(kUnaryNames, name)) return elementwise(w_, type, {x}, x.element);
    if (name == "exp")
      return elementwise(w_, "ElementWiseExp", {works_around("exp_range") ? clamp(x, -20, 11.08) : x}, x.element);
    if (name == "log")
      return elementwise(w_, "ElementWiseLog", {works_around("log_of_zero") ? clamp(x, 0x1p-24, kHalfMax) : x},
                         x.element);
    if (name == "clamp") return clamp(x, op.alpha, op.beta);
    if (name == "elu") return elementwise(w_, "Elu", {x}, x.element, {real("alpha", op.alpha)});
    if (name == "leaky_relu") return prelu(w_, x, w_.scalar(op.alpha));
    if (name == "hardsigmoid") return hardsigmoid(w_, x);
    if (name == "silu") return times(x, of("sigmoid", x));
    if (name == "softplus") return softplus(x, op.alpha, op.beta);
    if (name == "reciprocal") return of("div", w_.scalar(1), x);
    if (name == "sign") return of("sub", holds("gt", x, 0), holds("lt", x, 0));
    if (name == "trunc") return select(w_, binary(w_, "lt", x, 0.0), of("ceil", x), of("floor", x));
    if (name == "log2") return times(of("log", x), std::numbers::log2e);
    if (name == "log10") return times(of("log", x), std::numbers::log10e);
    if (name == "log1p") return near_zero(x, -1.0 / 2, 1.0 / 3, of("log", plus(x, 1)));
    if (name == "expm1") return near_zero(x, 1.0 / 2, 1.0 / 6, plus(of("exp", x), -1));
    if (name == "tan") return of("div", of("sin", x), of("cos", x));
    if (name == "sinh") return times(of("sub", of("expm1", x), of("expm1", of("neg", x))), 0.5);
    if (name == "cosh") return times(of("add", of("exp", x), of("exp", of("neg", x))), 0.5);
    if (name == "atanh") return times(of("sub", of("log1p", x), of("log1p", of("neg", x))), 0.5);
    if (name == "asin")
      return times(of("atan", of("div", x, plus(of("sqrt", times(plus(x, 1), plus(of("neg", x), 1))), 1))), 2);
    if (name == "acos") return plus(of("neg", of("asin", x)), std::numbers::pi / 2);
    if (name == "acosh") return of("log", of("add", x, times(of("sqrt", plus(x, 1)), of("sqrt", plus(x, -1)))));
    if (name == "erfc") return times(of("sigmoid", times(erf_argument(x), -2)), 2);
    if (name == "erf") return of("tanh", erf_argument(x));
    return std::nullopt;
  }

  // Raises x to a constant power with roots and multiplications. Returns nothing if the exponent does not allow that.
  std::optional<Ref> power(const Ref& x, double exponent) const {
    if (exponent == 0.5) return of("sqrt", x);
    if (exponent == -0.5) return of("rsqrt", x);
    if (exponent != std::trunc(exponent) || exponent == 0 || std::fabs(exponent) > 16) return std::nullopt;
    if (exponent == 1) return x;
    if (!works_around("negative_base")) return std::nullopt;
    if (exponent < 0) return power(of("reciprocal", x), -exponent);
    const Ref root = power(x, std::floor(exponent / 2)).value_or(x);
    return std::fmod(exponent, 2) == 0 ? times(root, root) : times(times(root, root), x);
  }

  // The operands are first brought near 1, where their squares neither overflow nor vanish.
  Ref hypot(const Ref& a, const Ref& b) const {
    const double range = w_.dialect().stores_fp32 ? 0x1p100 : 0x1p13;
    const Ref unit = clamp(of("maximum", of("abs", a), of("abs", b)), 1 / range, range);
    const Ref x = of("div", a, unit);
    const Ref y = of("div", b, unit);
    return times(unit, of("sqrt", of("add", times(x, x), times(y, y))));
  }

 private:
  static constexpr double kGeluSlope = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

  Ref of(const char* function, const Ref& x) const { return qnn::unary(w_, {function}, x); }
  Ref of(const char* function, const Ref& a, const Ref& b) const { return binary(w_, function, a, b); }
  Ref plus(const Ref& x, double amount) const { return binary(w_, "add", x, amount); }
  Ref times(const Ref& x, double factor) const { return factor == 1 ? x : binary(w_, "mul", x, factor); }
  Ref times(const Ref& a, const Ref& b) const { return of("mul", a, b); }
  Ref holds(const char* comparison, const Ref& x, double y) const {
    return cast(w_, binary(w_, comparison, x, y), x.element);
  }

  Ref clamp(const Ref& x, double low, double high) const {
    const double largest = w_.dialect().stores_fp32 ? std::numeric_limits<float>::max() : kHalfMax;
    high = std::clamp(high, -largest, largest);
    low = std::clamp(low, -largest, high);
    return elementwise(w_, "ReluMinMax", {x}, x.element, {real("min_value", low), real("max_value", high)});
  }

  // Returns a formula that keeps the digits of a result near zero, for the imprecise functions of fp16_forms.cpp.
  std::optional<Ref> precise(const ops::Unary& op, const Ref& x) const {
    const std::string_view name = op.function;
    if (name == "sigmoid")
      return of("div", of("exp", clamp(x, -kInfinity, 0)), plus(of("exp", of("neg", of("abs", x))), 1));
    if (name == "gelu" || name == "gelu_tanh") {
      // The polynomial for the erf-based GELU is a fit, within 3e-5. Both sigmoids are 0 or 1 in fp16 from 6 on.
      const Ref y = clamp(x, -6, 6);
      const Ref square = times(y, y);
      const Ref slope = name == "gelu" ? plus(times(square, plus(times(square, -7.0303e-4), 0.0740113)), 1.5950158)
                                       : plus(times(square, kGeluSlope * 0.044715), kGeluSlope);
      return times(x, of("sigmoid", times(y, slope)));
    }
    if (name == "sin" || name == "atan")
      return near_zero(x, 0, name == "sin" ? -1.0 / 6 : -1.0 / 3,
                       elementwise(w_, find(kUnaryNames, name), {x}, x.element));
    if (name == "elu") return of("add", of("relu", x), times(of("expm1", clamp(x, -kInfinity, 0)), op.alpha));
    if (name == "hardswish") return times(x, plus(times(clamp(x, -3, 3), 1.0 / 6), 0.5));
    return std::nullopt;
  }

  // max(x, 0) + log(1 + exp(-|x|)) cannot overflow. Past a threshold of 8, or 16 in fp32, PyTorch's switch to x is
  // lost in rounding.
  Ref softplus(const Ref& x, double beta, double threshold) const {
    const Ref y = times(x, beta);
    const Ref smooth = times(of("add", of("relu", y), of("log1p", of("exp", of("neg", of("abs", y))))), 1 / beta);
    return threshold >= (w_.dialect().stores_fp32 ? 16 : 8) ? smooth
                                                            : select(w_, binary(w_, "gt", y, threshold), x, smooth);
  }

  // Returns `far`, except near zero, where it has lost its digits. There it returns x + second * x^2 + third * x^3.
  Ref near_zero(const Ref& x, double second, double third, const Ref& far) const {
    const double near = w_.dialect().stores_fp32 ? 0.02 : 0.125;
    const Ref small = clamp(x, -near, near);
    const Ref slope = second == 0 ? times(small, third) : plus(times(small, third), second);
    const Ref series = times(small, plus(times(small, slope), 1));
    return select(w_, binary(w_, "lt", of("abs", x), near), series, far);
  }

  // tanh(2 / sqrt(pi) * (x + 11 / 123 * x^3)) is within 4e-4 of erf(x), and both are 1 in fp16 from 4 on.
  Ref erf_argument(const Ref& x) const {
    constexpr double kSlope = 2 * std::numbers::inv_sqrtpi;
    const Ref y = clamp(x, -4, 4);
    return times(y, plus(times(times(y, y), kSlope * 11 / 123), kSlope));
  }

  Writer& w_;
};

}  // namespace

Ref unary(Writer& w, const ops::Unary& op, const Ref& x) {
  const std::string_view name = op.function;
  if (name.empty()) return x;
  if (name == "logical_not" || (name == "bitwise_not" && x.element == Element::kBool)) {
    return x.element == Element::kBool ? elementwise(w, "ElementWiseNot", {x}, x.element) : binary(w, "eq", x, 0.0);
  }
  if (x.encoding) return quantized_unary(w, op, x);
  if (x.element == Element::kFloat16) {
    if (const auto formula = Formulas(w).unary(op, x)) return *formula;
    return w.refuse(cat("the NPU has no ", name), x.shape);
  }
  if (name == "ceil" || name == "floor" || name == "round" || name == "trunc") return x;
  if (x.element == Element::kInt32) {
    if (name == "neg") return binary(w, "sub", w.scalar(0, x.element), x);
    if (name == "relu") return binary(w, "maximum", x, 0.0);
    if (name == "abs") return binary(w, "maximum", x, unary(w, {"neg"}, x));
  }
  return w.refuse(cat("the NPU has no ", name, " for ", dtype_of(x.element)), x.shape);
}

Ref binary(Writer& w, std::string_view function, const Ref& a, const Ref& b) {
  if (a.element == Element::kBool) {
    if (const char* type = find(kLogicNames, function)) return elementwise(w, type, {a, b}, a.element);
    return binary(w, function == "bitwise_xor" ? "ne" : function, cast(w, a, Element::kFloat16),
                  cast(w, b, Element::kFloat16));
  }
  if (const char* type = find(kComparisonNames, function)) return elementwise(w, type, {a, b}, Element::kBool);
  if (a.element == Element::kFloat16 && (function == "floor_div" || function == "remainder" || function == "fmod")) {
    const Ref whole = unary(w, {function == "fmod" ? "trunc" : "floor"}, binary(w, "div", a, b));
    return function == "floor_div" ? whole : binary(w, "sub", a, binary(w, "mul", whole, b));
  }
  if (a.encoding && b.constant && (function == "add" || function == "sub")) {
    const ops::Interval bounds = bounds_of(b.value().view());
    if (const auto shape = broadcast(a.shape, b.shape);
        bounds.low == 0 && bounds.high == 0 && shape.ok() && works_around("added_zeros"))
      return expand(w, a, *shape);
  }
  if (function == "prelu") return prelu(w, a, b);
  if (function == "hypot" && a.element == Element::kFloat16) return Formulas(w).hypot(a, b);
  if (function == "pow" && is_real(a.element) && b.constant && b.shape.product() == 1) {
    if (const auto formula = Formulas(w).power(a, b.constant->view().get(0))) return *formula;
  }
  const char* type = find(kArithmeticNames, function);
  if (type == nullptr || (function == "pow" && a.element != Element::kFloat16)) {
    return w.refuse(cat("the NPU has no ", function, " for ", dtype_of(a.element)), a.shape);
  }
  return elementwise(w, type, function == "mul" ? unfused_factors(w, a, b) : std::vector{a, b}, a.element);
}

Ref binary(Writer& w, std::string_view function, const Ref& a, double b) {
  return binary(w, function, a, w.scalar(b, a.element));
}

Ref select(Writer& w, const Ref& condition, const Ref& yes, const Ref& no) {
  if (yes.element == Element::kBool) {
    const Ref otherwise = binary(w, "bitwise_and", unary(w, {"logical_not"}, condition), no);
    return binary(w, "bitwise_or", binary(w, "bitwise_and", condition, yes), otherwise);
  }
  return elementwise(w, "ElementWiseSelect", {condition, yes, no}, yes.element);
}

Ref cast(Writer& w, const Ref& x, Element element) {
  if (x.element == element || (is_real(x.element) && is_real(element))) return x;
  if (x.constant) return w.constant(transformed(*x.constant, ops::Cast{dtype_of(element)})).as(x.shape);
  if (element == Element::kBool) return binary(w, "ne", x, 0.0);
  // QNN's Cast rounds to the nearest integer, while PyTorch truncates.
  return elementwise(w, "Cast", {x.element == Element::kFloat16 ? unary(w, {"trunc"}, x) : x}, element);
}

Lowered lower_elementwise(Writer& w, const NodeToLower& node) {
  const std::vector<Ref>& in = node.inputs;
  if (const auto* op = node.op.as<ops::Unary>()) return {unary(w, *op, in[0])};
  if (const auto* op = node.op.as<ops::Binary>())
    return {unary(w, op->activation, binary(w, op->function, in[0], in[1]))};
  if (const auto* op = node.op.as<ops::Cast>()) return {cast(w, in[0], element_for(op->dtype))};
  if (node.op.as<ops::FakeQuantize>() != nullptr) return {in[0]};
  if (node.op.as<ops::Where>() != nullptr) return {select(w, in[0], in[1], in[2])};
  return {};
}

}  // namespace dragonet::qnn
