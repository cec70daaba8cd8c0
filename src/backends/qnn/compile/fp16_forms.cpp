#include "backends/qnn/compile/fp16_forms.h"

#include <cmath>
#include <map>

#include "backends/qnn/compile/workarounds.h"
#include "compiler/graph/layers.h"
#include "compiler/graph/value_ranges.h"

namespace dragonet::qnn {
namespace {

// HTP divides by multiplying with a reciprocal, which must itself be a normal fp16 number or close to one.
constexpr ops::Interval kDivisors{0x1p-16, 16384};
// fp16 keeps four significant bits of a number this small.
constexpr ops::Interval kClearlyPositive{0x1p-20, kInfinity};
// e^11.08 is just under 65504.
constexpr double kLargestExponent = 11.08;
// Up to here, fp16 holds an angle to an eighth of a radian.
constexpr ops::Interval kAngles{-512, 512};

const std::map<std::string_view, Guard> kDomains = {
    {"acos", {0, {-1, 1}}},
    {"acosh", {0, {1, kInfinity}}},
    {"asin", {0, {-1, 1}}},
    {"atanh", {0, {-1 + 0x1p-11, 1 - 0x1p-11}}},
    {"cos", {0, kAngles}},
    {"cosh", {0, {-kLargestExponent, kLargestExponent}}},
    {"div", {1, kDivisors, true}},
    {"exp", {0, {-kInfinity, kLargestExponent}}},
    {"expm1", {0, {-kInfinity, kLargestExponent}}},
    {"floor_div", {1, kDivisors, true}},
    {"fmod", {1, kDivisors, true}},
    {"log", {0, kClearlyPositive}},
    {"log10", {0, kClearlyPositive}},
    {"log1p", {0, {-1 + 0x1p-11, kInfinity}}},
    {"log2", {0, kClearlyPositive}},
    {"reciprocal", {0, kDivisors, true}},
    {"remainder", {1, kDivisors, true}},
    {"rsqrt", {0, kClearlyPositive}},
    {"sin", {0, kAngles}},
    {"sinh", {0, {-kLargestExponent, kLargestExponent}}},
    {"sqrt", {0, ops::kNonNegative}},
    {"tan", {0, kAngles}},
};

// The absolute errors of the functions that HTP computes with lookup tables or polynomials. The error is the same
// however small the result.
const std::map<std::string_view, double> kAbsoluteErrors = {
    {"asin", 0x1p-11},      {"atan", 0x1p-12},    {"elu", 0x1p-12}, {"erfc", 0x1p-9},
    {"hardswish", 0x1p-12}, {"sigmoid", 0x1p-10}, {"sin", 0x1p-12}, {"tan", 0x1p-12},
};

std::optional<Guard> domain_of_power(const Graph& graph, const Node& node) {
  const ValueId exponent = node.inputs[1];
  const ops::Interval own = graph.is_constant(exponent) ? bounds_of(graph.constant(exponent).view()) : ops::kEverything;
  // Lowering multiplies out a small whole power. QNN's power operator takes the logarithm of the base.
  const bool is_multiplied = own.low == own.high && own.low == std::trunc(own.low) && own.magnitude() <= 16;
  if (is_multiplied) return own.low < 0 ? std::optional(Guard{0, kDivisors, true}) : std::nullopt;
  return Guard{0, own.low < 0 && own.is_finite() ? kClearlyPositive : ops::kNonNegative};
}

// Whether to guard an operand. Two kinds of guard are workarounds, and the others follow from fp16 itself.
bool keeps_guard(const Node& node, const Guard& guard) {
  if (guard.by_magnitude) return works_around("divisor_range");
  return node.op.name() != "log" || works_around("log_of_zero");
}

}  // namespace

Fp16Form fp16_form(const Graph& graph, const Node& node) {
  if (!is_float(graph.type(node.outputs[0]).dtype)) return {};
  Fp16Form form;
  const ops::Activation activation = activation_of(node.op);
  const std::string_view function = activation.empty() ? node.op.name() : activation.name();
  const auto step = kAbsoluteErrors.find(function);
  if (step != kAbsoluteErrors.end()) form.error_step = step->second;
  // GELU and SiLU reach about 47 dB at any scale.
  const bool is_imprecise = form.error_step > 0 || function == "gelu" || function == "gelu_tanh" || function == "silu";
  form.has_precise_form = is_imprecise && works_around("imprecise_activation");
  if (!form.has_precise_form) form.error_step = 0;
  if (const auto domain = kDomains.find(node.op.name()); domain != kDomains.end()) form.domain = domain->second;
  if (node.op.name() == "pow") form.domain = domain_of_power(graph, node);
  // A constant operand needs no guard, since the compiler's check runs with its real value.
  if (form.domain && (graph.is_constant(node.inputs[form.domain->operand]) || !keeps_guard(node, *form.domain)))
    form.domain.reset();
  // A score sums terms of either sign, and so grows with the square root of their number.
  if (const auto* attention = node.op.as<ops::Attention>())
    form.inner_gain = std::fabs(attention->scale) * std::sqrt(graph.type(node.inputs[0]).shape.back());
  return form;
}

}  // namespace dragonet::qnn
