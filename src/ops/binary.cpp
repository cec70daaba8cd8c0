#include "ops/binary.h"

#include <cmath>
#include <cstring>

#include "base/strided.h"

namespace dragonet::ops {
namespace {

enum class Kind { kArithmetic, kDivision, kComparison };

struct BinaryFunction {
  std::string_view name;
  double (*real)(double a, double b);
  int64_t (*integer)(int64_t a, int64_t b);
  Interval (*bound)(Interval a, Interval b) = nullptr;
  Traits traits;
  Kind kind = Kind::kArithmetic;
};

constexpr Traits kSum{
    .passes_saturation = true, .scaling = Scaling::kCommutes, .wholeness = Wholeness::kIfOperandsAre, .is_sum = true};
constexpr Traits kProduct{
    .passes_saturation = true, .scaling = Scaling::kBilinear, .wholeness = Wholeness::kIfOperandsAre};
constexpr Traits kExtreme{
    .passes_saturation = true, .scaling = Scaling::kCommutes, .wholeness = Wholeness::kIfOperandsAre};
constexpr Traits kWholeQuotient{.wholeness = Wholeness::kAlways, .decision = Decision::kRounds};
constexpr Traits kRemainder{.wholeness = Wholeness::kIfOperandsAre, .is_periodic = true};

Interval quotient_bound(Interval a, Interval b) { return around_zero(std::ceil((a / b).magnitude())); }

Interval power_bound(Interval base, Interval exponent) {
  if (exponent.low != exponent.high || exponent.low < 0) return kEverything;
  const double most = std::pow(base.magnitude(), exponent.low);
  return {base.low >= 0 || std::fmod(exponent.low, 2) == 0 ? 0 : -most, most};
}

// Integers wrap, as PyTorch's do; signed overflow would be undefined.
uint64_t bits(int64_t x) { return static_cast<uint64_t>(x); }
int64_t quotient(int64_t a, int64_t b) { return b == -1 ? static_cast<int64_t>(-bits(a)) : a / b; }
int64_t rest(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

// Returns whether floor division differs from truncating division, given the remainder of the latter.
template <class T>
bool rounds_past(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0);
}

// Starts from the exact remainder, as Python does, because floor(a / b) is off by one when a / b rounds up to an
// integer.
double floor_divide(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  return std::nearbyint((a - rest) / b) - (rounds_past(rest, b) ? 1 : 0);
}

int64_t power(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  for (uint64_t square = bits(base), left = bits(exponent); left != 0; left >>= 1, square *= square) {
    if ((left & 1) != 0) result *= square;
  }
  return static_cast<int64_t>(result);
}

#define REAL(expression) [](double a, double b) { return static_cast<double>(expression); }
#define INTEGER(expression) [](int64_t a, int64_t b) { return static_cast<int64_t>(expression); }
#define BOUND(...) []([[maybe_unused]] Interval a, [[maybe_unused]] Interval b) -> Interval { return __VA_ARGS__; }
#define COMPARISON(expression) \
  REAL(expression), INTEGER(expression), BOUND(kZeroToOne), {.decision = Decision::kCompares}, Kind::kComparison

constexpr BinaryFunction kFunctions[] = {
    {"add", REAL(a + b), INTEGER(bits(a) + bits(b)), BOUND(a + b), kSum},
    {"sub", REAL(a - b), INTEGER(bits(a) - bits(b)), BOUND(a + -b), kSum},
    {"mul", REAL((a * b)), INTEGER(bits(a) * bits(b)), BOUND((a * b)), kProduct},
    {"div", REAL(a / b), nullptr, BOUND(a / b), {.magnifies = {1, 2}}},
    {"trunc_div", nullptr, quotient, quotient_bound, kWholeQuotient, Kind::kDivision},
    {"floor_div", floor_divide, INTEGER(quotient(a, b) - (rounds_past(rest(a, b), b) ? 1 : 0)), quotient_bound,
     kWholeQuotient, Kind::kDivision},
    {"fmod", REAL(std::fmod(a, b)), rest, BOUND(clamped(hull(a, point(0)), around_zero(b.magnitude()))), kRemainder,
     Kind::kDivision},
    {"remainder", REAL(std::fmod(a, b) + (rounds_past(std::fmod(a, b), b) ? b : 0)),
     INTEGER(rest(a, b) + (rounds_past(rest(a, b), b) ? b : 0)), BOUND(hull(b, point(0))), kRemainder, Kind::kDivision},
    {"pow", REAL(std::pow(a, b)), power, power_bound, {.magnifies = kFirstOperand}},
    {"prelu", REAL(a > 0 ? a : a * b), nullptr, BOUND(hull(a, a* b))},
    {"atan2", REAL(std::atan2(a, b)), nullptr, BOUND({-4, 4}), {.magnifies = kAllOperands}},
    {"hypot",
     REAL(std::hypot(a, b)),
     nullptr,
     BOUND({0, std::hypot(a.magnitude(), b.magnitude())}),
     {.scaling = Scaling::kCommutes}},
    {"maximum", REAL(a > b || std::isnan(a) ? a : b), INTEGER(std::max(a, b)),
     BOUND({std::max(a.low, b.low), std::max(a.high, b.high)}), kExtreme},
    {"minimum", REAL(a < b || std::isnan(a) ? a : b), INTEGER(std::min(a, b)),
     BOUND({std::min(a.low, b.low), std::min(a.high, b.high)}), kExtreme},
    {"bitwise_and", nullptr, INTEGER((a & b))},
    {"bitwise_or", nullptr, INTEGER(a | b)},
    {"bitwise_xor", nullptr, INTEGER(a ^ b)},
    {"shift_left", nullptr, INTEGER(bits(b) < 64 ? bits(a) << b : 0)},
    {"shift_right", nullptr, INTEGER(a >> std::min<uint64_t>(bits(b), 63))},
    {"eq", COMPARISON(a == b)},
    {"ne", COMPARISON(a != b)},
    {"lt", COMPARISON(a < b)},
    {"le", COMPARISON(a <= b)},
    {"gt", COMPARISON(a > b)},
    {"ge", COMPARISON(a >= b)},
};

#undef REAL
#undef INTEGER
#undef BOUND
#undef COMPARISON

const BinaryFunction& find(std::string_view name) {
  return *std::ranges::find(kFunctions, name, &BinaryFunction::name);
}

Dims strides_into(const TensorView& operand, const TensorView& result) {
  return broadcast_strides(operand.shape(), result.type.rank());
}

}  // namespace

Result<Types> Binary::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 2, 2));
  DGN_TRY(expect_same_dtype(inputs));
  const BinaryFunction& definition = find(function);
  const DType dtype = inputs[0].dtype;
  DGN_REQUIRE(is_float(dtype) ? definition.real != nullptr : definition.integer != nullptr,
              "the operator does not support ", dtype);
  DGN_LET(const Shape shape, broadcast(inputs[0].shape, inputs[1].shape));
  const DType result = definition.kind == Kind::kComparison ? DType::kBool : dtype;
  DGN_TRY(activation.validate(result));
  return Types{{result, shape}};
}

Status Binary::evaluate(Views inputs, Views outputs) const {
  const BinaryFunction& definition = find(function);
  const auto activate = activation.bind();
  const TensorView& a = inputs[0];
  const TensorView& b = inputs[1];
  const TensorView& result = outputs[0];
  Walk<2> walk(result.shape(), {strides_into(a, result), strides_into(b, result)});
  for (int64_t i = 0, count = walk.count(); i < count; ++i, walk.next()) {
    if (is_float(a.type.dtype)) {
      result.set(i, activate(definition.real(a.get(walk[0]), b.get(walk[1]))));
      continue;
    }
    const int64_t right = b.get_integer(walk[1]);
    DGN_REQUIRE(right != 0 || definition.kind != Kind::kDivision, "integer division by zero");
    result.set_integer(i, definition.integer(a.get_integer(walk[0]), right));
  }
  return {};
}

Traits Binary::traits() const {
  Traits traits = find(function).traits;
  if (activation.empty()) return traits;
  return {.scaling = activation.commutes_with_scale() ? traits.scaling : Scaling::kUnknown, .is_sum = traits.is_sum};
}

Interval Binary::bound(Intervals operands, TypeList inputs) const {
  const BinaryFunction& definition = find(function);
  // An integer divisor is at least 1 in magnitude.
  if (definition.traits.decision == Decision::kRounds && !is_float(inputs[0].dtype))
    return around_zero(operands[0].magnitude());
  return activation.apply(definition.bound != nullptr ? definition.bound(operands[0], operands[1]) : kEverything);
}

Result<Types> Where::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 3, 3));
  DGN_REQUIRE(inputs[0].dtype == DType::kBool, "the condition must be bool");
  DGN_TRY(expect_same_dtype(inputs.subspan(1)));
  DGN_LET(const Shape values, broadcast(inputs[1].shape, inputs[2].shape));
  DGN_LET(const Shape shape, broadcast(inputs[0].shape, values));
  return Types{{inputs[1].dtype, shape}};
}

Status Where::evaluate(Views inputs, Views outputs) {
  const TensorView& result = outputs[0];
  const int64_t size = size_of(result.type.dtype);
  Walk<3> walk(result.shape(),
               {strides_into(inputs[0], result), strides_into(inputs[1], result), strides_into(inputs[2], result)});
  for (int64_t i = 0, count = walk.count(); i < count; ++i, walk.next()) {
    const size_t chosen = inputs[0].as<uint8_t>()[walk[0]] != 0 ? 1 : 2;
    std::memmove(result.data + i * size, inputs[chosen].data + walk[chosen] * size, size);
  }
  return {};
}

void add_binary(OpRegistry& registry) {
  for (const BinaryFunction& function : kFunctions) registry.add(Binary{std::string(function.name)});
  registry.add<Where>();
}

}  // namespace dragonet::ops
