#include "ops/unary.h"

#include <cmath>
#include <limits>
#include <numbers>

namespace dragonet::ops {
namespace {

struct UnaryFunction {
  std::string_view name;
  double (*real)(double x, double alpha, double beta);
  int64_t (*integer)(int64_t x) = nullptr;
  bool gives_bool = false;
};

// Written so that a NaN passes through, and `high` wins over `low`, as in PyTorch.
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

constexpr UnaryFunction kUnaryFunctions[] = {
    {"abs", REAL(std::fabs(x)), INTEGER(x < 0 ? negated(x) : x)},
    {"acos", REAL(std::acos(x))},
    {"acosh", REAL(std::acosh(x))},
    {"asin", REAL(std::asin(x))},
    {"asinh", REAL(std::asinh(x))},
    {"atan", REAL(std::atan(x))},
    {"atanh", REAL(std::atanh(x))},
    {"bitwise_not", nullptr, INTEGER(~x)},
    {"ceil", REAL(std::ceil(x)), same},
    {"clamp", REAL(bounded(x, alpha, beta))},
    {"cos", REAL(std::cos(x))},
    {"cosh", REAL(std::cosh(x))},
    {"elu", REAL(x > 0 ? x : alpha * std::expm1(x))},
    {"erf", REAL(std::erf(x))},
    {"erfc", REAL(std::erfc(x))},
    {"erfinv", REAL(erfinv(x))},
    {"exp", REAL(std::exp(x))},
    {"expm1", REAL(std::expm1(x))},
    {"floor", REAL(std::floor(x)), same},
    {"gelu", REAL(x / 2 * std::erfc(-x / std::numbers::sqrt2))},
    {"gelu_tanh", REAL(gelu_tanh(x))},
    {"hardsigmoid", REAL(hardsigmoid(x))},
    {"hardswish", REAL(hardsigmoid(x) * x)},
    {"isinf", REAL(std::isinf(x) ? 1 : 0), INTEGER(x & 0), true},
    {"isnan", REAL(std::isnan(x) ? 1 : 0), INTEGER(x & 0), true},
    {"leaky_relu", REAL(x > 0 ? x : alpha * x)},
    {"lgamma", REAL(std::lgamma(x))},
    {"log", REAL(std::log(x))},
    {"log10", REAL(std::log10(x))},
    {"log1p", REAL(std::log1p(x))},
    {"log2", REAL(std::log2(x))},
    {"logical_not", REAL(x == 0 ? 1 : 0), INTEGER(x == 0 ? 1 : 0), true},
    {"neg", REAL(-x), negated},
    {"reciprocal", REAL(1 / x)},
    {"relu", REAL(bounded(x, 0, kInfinity)), INTEGER(std::max<int64_t>(x, 0))},
    {"round", REAL(std::nearbyint(x)), same},
    {"rsqrt", REAL(1 / std::sqrt(x))},
    {"sigmoid", REAL(sigmoid(x))},
    {"sign", REAL(x > 0 ? 1 : (x < 0 ? -1 : 0)), INTEGER(std::clamp<int64_t>(x, -1, 1))},
    {"silu", REAL(sigmoid(x) * x)},
    {"signbit", REAL(std::signbit(x) ? 1 : 0), INTEGER(x < 0 ? 1 : 0), true},
    {"sin", REAL(std::sin(x))},
    {"sinh", REAL(std::sinh(x))},
    {"softplus", REAL(x * alpha > beta ? x : std::log1p(std::exp(x * alpha)) / alpha)},
    {"sqrt", REAL(std::sqrt(x))},
    {"tan", REAL(std::tan(x))},
    {"tanh", REAL(std::tanh(x))},
    {"trunc", REAL(std::trunc(x)), same},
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
  DGN_REQUIRE(is_float(dtype) ? definition->real != nullptr : definition->integer != nullptr, "it takes no ", dtype);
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
  convert(inputs[0], outputs[0]);
  return {};
}

void add_unary(OpRegistry& registry) {
  for (const UnaryFunction& function : kUnaryFunctions) registry.add(Unary{std::string(function.name)});
  registry.add<Cast>();
}

}  // namespace dragonet::ops
