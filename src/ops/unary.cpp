#include "ops/unary.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace dragonet::ops {
namespace {

// The shape of a function's curve, which says where its extremes over an interval are.
enum class Curve {
  kOther,
  kMonotonic,
  kSplitAtZero,  // The function is zero at zero, and monotonic on either side.
  kValley,       // The function falls and then rises.
};

struct UnaryFunction {
  std::string_view name;
  double (*real)(double x, double alpha, double beta);
  int64_t (*integer)(int64_t x) = nullptr;
  Curve curve = Curve::kOther;
  Interval range = kEverything;
  Traits traits;
  bool gives_bool = false;
};

constexpr Interval kUnit{-1, 1};
// Hardswish's minimum is -3/8. GELU and SiLU dip less.
constexpr Interval kGated{-0.375, kInfinity};
constexpr Traits kRounding{.wholeness = Wholeness::kAlways, .decision = Decision::kRounds};
constexpr Traits kTest{.wholeness = Wholeness::kAlways, .decision = Decision::kCompares};
constexpr Traits kMagnifying{.magnifies = kFirstOperand};
constexpr Traits kPeriodic{.is_periodic = true};
constexpr Traits kKeepsMagnitude{
    .spreads_infinity = kFirstOperand, .scaling = Scaling::kCommutes, .wholeness = Wholeness::kIfOperandsAre};

constexpr Traits responsive_in(double low, double high) { return {.responsive = {low, high}}; }

// As in PyTorch, a NaN passes through, and `high` wins if it is below `low`.
double bounded(double x, double low, double high) {
  x = x < low ? low : x;
  return x > high ? high : x;
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double hardsigmoid(double x) { return bounded(x + 3, 0, 6) / 6; }
int64_t same(int64_t x) { return x; }
int64_t negated(int64_t x) { return static_cast<int64_t>(-static_cast<uint64_t>(x)); }

double erfinv(double y) {
  const double size = std::fabs(y);
  if (!(size < 1)) return size == 1 ? y * kInfinity : std::numeric_limits<double>::quiet_NaN();
  // Winitzki's closed form is good to 2e-3, and each of Newton's steps doubles the digits.
  const double log = std::log1p(-size * size);
  const double shift = 2 / (std::numbers::pi * 0.147) + log / 2;
  double x = std::sqrt(std::max(0.0, std::sqrt(shift * shift - log / 0.147) - shift));
  for (int step = 0; step < 4; ++step) {
    const double error = size < 0.5 ? std::erf(x) - size : (1 - size) - std::erfc(x);
    x -= error / (2 * std::numbers::inv_sqrtpi * std::exp(-x * x));
  }
  return std::copysign(x, y);
}

double gelu_tanh(double x) {
  return x / 2 * (1 + std::tanh(std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x)));
}

#define REAL(expression) \
  [](double x, [[maybe_unused]] double alpha, [[maybe_unused]] double beta) -> double { return expression; }
#define INTEGER(expression) [](int64_t x) -> int64_t { return expression; }

using enum Curve;

constexpr UnaryFunction kUnaryFunctions[] = {
    {"abs", REAL(std::fabs(x)), INTEGER(x < 0 ? negated(x) : x), kValley, kNonNegative, kKeepsMagnitude},
    {"acos", REAL(std::acos(x)), nullptr, kMonotonic, {0, std::numbers::pi}},
    {"acosh", REAL(std::acosh(x)), nullptr, kMonotonic, kNonNegative},
    {"asin", REAL(std::asin(x)), nullptr, kMonotonic, {-2, 2}},
    {"asinh", REAL(std::asinh(x)), nullptr, kMonotonic},
    {"atan", REAL(std::atan(x)), nullptr, kMonotonic},
    {"atanh", REAL(std::atanh(x)), nullptr, kMonotonic},
    {"bitwise_not", nullptr, INTEGER(~x)},
    {"ceil", REAL(std::ceil(x)), same, kMonotonic, kEverything, kRounding},
    {"clamp", REAL(bounded(x, alpha, beta)), nullptr, kMonotonic, kEverything, {.passes_saturation = true}},
    {"cos", REAL(std::cos(x)), nullptr, kOther, kUnit, kPeriodic},
    {"cosh", REAL(std::cosh(x)), nullptr, kValley, {1, kInfinity}},
    {"elu", REAL(x > 0 ? x : alpha * std::expm1(x)), nullptr, kSplitAtZero},
    {"erf", REAL(std::erf(x)), nullptr, kMonotonic, kUnit},
    {"erfc", REAL(std::erfc(x)), nullptr, kMonotonic, {0, 2}},
    {"erfinv", REAL(erfinv(x))},
    {"exp", REAL(std::exp(x)), nullptr, kMonotonic, kNonNegative},
    {"expm1", REAL(std::expm1(x)), nullptr, kMonotonic},
    {"floor", REAL(std::floor(x)), same, kMonotonic, kEverything, kRounding},
    {"gelu", REAL(x / 2 * std::erfc(-x / std::numbers::sqrt2)), nullptr, kValley, kGated,
     responsive_in(-4.25, kInfinity)},
    {"gelu_tanh", REAL(gelu_tanh(x)), nullptr, kValley, kGated, responsive_in(-4.25, kInfinity)},
    {"hardsigmoid", REAL(hardsigmoid(x)), nullptr, kMonotonic, kZeroToOne, responsive_in(-3, 3)},
    {"hardswish", REAL(hardsigmoid(x) * x), nullptr, kValley, kGated, responsive_in(-3, kInfinity)},
    {"isinf", REAL(std::isinf(x) ? 1 : 0), INTEGER(x & 0), kOther, kZeroToOne, kTest, true},
    {"isnan", REAL(std::isnan(x) ? 1 : 0), INTEGER(x & 0), kOther, kZeroToOne, kTest, true},
    {"leaky_relu", REAL(x > 0 ? x : alpha * x), nullptr, kSplitAtZero, kEverything, {.scaling = Scaling::kCommutes}},
    {"lgamma", REAL(std::lgamma(x))},
    {"log", REAL(std::log(x)), nullptr, kMonotonic, kEverything, kMagnifying},
    {"log10", REAL(std::log10(x)), nullptr, kMonotonic, kEverything, kMagnifying},
    {"log1p", REAL(std::log1p(x)), nullptr, kMonotonic, kEverything, kMagnifying},
    {"log2", REAL(std::log2(x)), nullptr, kMonotonic, kEverything, kMagnifying},
    {"logical_not", REAL(x == 0 ? 1 : 0), INTEGER(x == 0 ? 1 : 0), kOther, kZeroToOne, kTest, true},
    {"neg", REAL(-x), negated, kMonotonic, kEverything, kKeepsMagnitude},
    {"reciprocal", REAL(1 / x), nullptr, kOther, kEverything, kMagnifying},
    {"relu",
     REAL(bounded(x, 0, kInfinity)),
     INTEGER(std::max<int64_t>(x, 0)),
     kMonotonic,
     kNonNegative,
     {.scaling = Scaling::kCommutes, .wholeness = Wholeness::kIfOperandsAre}},
    {"round", REAL(std::nearbyint(x)), same, kMonotonic, kEverything, kRounding},
    {"rsqrt", REAL(1 / std::sqrt(x)), nullptr, kMonotonic, kNonNegative, kMagnifying},
    {"sigmoid", REAL(sigmoid(x)), nullptr, kMonotonic, kZeroToOne, responsive_in(-10, 10)},
    {"sign", REAL(x > 0 ? 1 : (x < 0 ? -1 : 0)), INTEGER(std::clamp<int64_t>(x, -1, 1)), kMonotonic, kUnit, kTest},
    {"silu", REAL(sigmoid(x) * x), nullptr, kValley, kGated},
    {"signbit", REAL(std::signbit(x) ? 1 : 0), INTEGER(x < 0 ? 1 : 0), kOther, kZeroToOne, kTest, true},
    {"sin", REAL(std::sin(x)), nullptr, kOther, kUnit, kPeriodic},
    {"sinh", REAL(std::sinh(x)), nullptr, kMonotonic},
    {"softplus", REAL(x * alpha > beta ? x : std::log1p(std::exp(x * alpha)) / alpha), nullptr, kMonotonic},
    {"sqrt", REAL(std::sqrt(x)), nullptr, kMonotonic, kNonNegative, kMagnifying},
    {"tan", REAL(std::tan(x)), nullptr, kOther, kEverything, kPeriodic},
    {"tanh", REAL(std::tanh(x)), nullptr, kMonotonic, kUnit, responsive_in(-5, 5)},
    {"trunc", REAL(std::trunc(x)), same, kMonotonic, kEverything, kRounding},
};

#undef REAL
#undef INTEGER

const UnaryFunction* find_unary(std::string_view name) {
  const auto* found = std::ranges::find(kUnaryFunctions, name, &UnaryFunction::name);
  return found != std::end(kUnaryFunctions) ? found : nullptr;
}

}  // namespace

Result<Types> Unary::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  const UnaryFunction* definition = find_unary(function);
  if (definition == nullptr) return fail(ErrorCode::kUnsupported, "the function '", function, "' is unknown");
  const DType dtype = inputs[0].dtype;
  DGN_REQUIRE(is_float(dtype) ? definition->real != nullptr : definition->integer != nullptr,
              "the operator does not support ", dtype);
  return Types{{definition->gives_bool ? DType::kBool : dtype, inputs[0].shape}};
}

Status Unary::evaluate(Views inputs, Views outputs) const {
  const UnaryFunction& definition = *find_unary(function);
  const TensorView& x = inputs[0];
  const int64_t count = x.type.elements();
  if (is_float(x.type.dtype)) {
    for (int64_t i = 0; i < count; ++i) outputs[0].set(i, definition.real(x.get(i), alpha, beta));
  } else {
    for (int64_t i = 0; i < count; ++i) outputs[0].set_integer(i, definition.integer(x.get_integer(i)));
  }
  return {};
}

Traits Unary::traits() const {
  if (function.empty()) return kKeepsMagnitude;
  Traits traits = find_unary(function)->traits;
  traits.responsive = clamp().value_or(traits.responsive);
  return traits;
}

Interval Unary::apply(Interval x) const {
  if (function.empty()) return x;
  const UnaryFunction& definition = *find_unary(function);
  if (definition.curve == kOther) return definition.range;
  Interval ends = hull(point(definition.real(x.low, alpha, beta)), point(definition.real(x.high, alpha, beta)));
  if (definition.curve != kMonotonic) ends = hull(ends, point(0));
  if (definition.curve == kValley) ends.low = -kInfinity;
  return clamped(ends, definition.range);
}

std::optional<Interval> Unary::clamp() const {
  if (function.empty()) return Interval{-kInfinity, kInfinity};
  if (function == "relu") return Interval{0, kInfinity};
  if (function == "clamp") return Interval{alpha, beta};
  return std::nullopt;
}

Status Activation::validate(DType dtype) const {
  if (empty()) return {};
  const TensorType scalar{dtype, {}};
  DGN_LET(const Types result, infer({&scalar, 1}));
  DGN_REQUIRE(is_float(dtype) && result[0] == scalar, function, " is not an activation for ", dtype);
  return {};
}

Activation::Bound Activation::bind() const { return {empty() ? nullptr : find_unary(function)->real, alpha, beta}; }

Result<Types> Cast::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  return Types{{dtype, inputs[0].shape}};
}

Status Cast::evaluate(Views inputs, Views outputs) {
  // This case has a fast path, because a quantized embedding table's rows take it in every run.
  if (inputs[0].type.dtype == DType::kInt8 && outputs[0].type.dtype == DType::kFloat32) {
    std::copy_n(inputs[0].as<int8_t>(), inputs[0].type.elements(), outputs[0].as<float>());
    return {};
  }
  convert(inputs[0], outputs[0]);
  return {};
}

Traits Cast::traits() const {
  if (dtype == DType::kBool) return kTest;
  if (!is_float(dtype)) return kRounding;
  Traits traits = kKeepsMagnitude;
  traits.passes_saturation = true;
  return traits;
}

Interval Cast::bound(Intervals operands, TypeList inputs) const {
  if (dtype == DType::kBool) return kZeroToOne;
  return is_float(inputs[0].dtype) && !is_float(dtype) ? kEverything : operands[0];
}

void add_unary(OpRegistry& registry) {
  for (const UnaryFunction& function : kUnaryFunctions) registry.add(Unary{std::string(function.name)});
  registry.add<Cast>();
}

}  // namespace dragonet::ops
