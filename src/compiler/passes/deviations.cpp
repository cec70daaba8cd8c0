#include "compiler/passes/deviations.h"

#include <cmath>

#include "compiler/graph/layers.h"
#include "ops/movement.h"
#include "ops/reduce.h"

namespace dragonet::passes {
namespace {

using namespace ops;

std::optional<double> scalar(const Graph& graph, ValueId id) {
  if (!graph.is_constant(id) || graph.type(id).elements() != 1) return std::nullopt;
  return graph.constant(id).view().get(0);
}

Shape reduced_shape(Shape shape, const Dims& axes) {
  for (const int64_t axis : axes) shape[axis] = 1;
  return shape;
}

std::optional<Deviation> raised(Deviation value, double exponent) {
  const bool takes_root = value.form == Deviation::kVariance && std::fabs(exponent) == 0.5;
  const bool inverts = value.form == Deviation::kRoot && exponent == -1;
  if (!takes_root && !inverts) return std::nullopt;
  value.form = exponent > 0 ? Deviation::kRoot : Deviation::kInverse;
  value.gain = std::pow(value.gain, exponent);
  return value;
}

// Returns value + epsilon, or max(value, epsilon) with `is_floor`.
std::optional<Deviation> with_epsilon(Deviation value, double epsilon, bool is_floor) {
  if (!(epsilon >= 0) || value.form == Deviation::kInverse || value.outer != 0) return std::nullopt;
  epsilon /= value.gain;
  if (value.form == Deviation::kVariance && !is_floor) {
    value.inner += epsilon;
    return value;
  }
  // A floor on the variance is equivalent to a floor on its square root.
  value.outer = value.form == Deviation::kVariance ? std::sqrt(epsilon) : epsilon;
  value.outer_is_floor = is_floor;
  return value;
}

// Applies the binary operator `name`, of which `value` is operand `side` and `number` is the other operand.
std::optional<Deviation> with_number(Deviation value, std::string_view name, size_t side, double number) {
  if (name == "add" || name == "maximum") return with_epsilon(value, number, name == "maximum");
  if (name == "pow") return side == 0 ? raised(value, number) : std::nullopt;
  if ((name != "mul" && name != "div") || !(number > 0) || std::isinf(number)) return std::nullopt;
  const bool divides_by_it = name == "div" && side == 1;
  std::optional<Deviation> result = divides_by_it ? raised(value, -1) : value;
  if (result) result->gain *= name == "div" && side == 0 ? 1 / number : number;
  return result;
}

std::optional<Deviation> through_unary(const Deviation& value, const Unary& function) {
  if (const auto bounds = function.clamp())
    return bounds->high == kInfinity ? with_epsilon(value, bounds->low, true) : std::nullopt;
  const std::map<std::string_view, double> exponents = {{"sqrt", 0.5}, {"rsqrt", -0.5}, {"reciprocal", -1}};
  return exponents.contains(function.name()) ? raised(value, exponents.at(function.name())) : std::nullopt;
}

}  // namespace

const Node* made_by(const Rewriter& rewriter, ValueId id, std::string_view name) {
  const Node* node = rewriter.producer(id);
  return node != nullptr && node->op.name() == name && activation_of(node->op).empty() ? node : nullptr;
}

std::optional<ValueId> base_of_square(const Rewriter& rewriter, ValueId id) {
  const Node* product = made_by(rewriter, id, "mul");
  const Node* power = made_by(rewriter, id, "pow");
  const bool by_product = product != nullptr && product->inputs[0] == product->inputs[1];
  if (!by_product && (power == nullptr || scalar(rewriter.graph(), power->inputs[1]) != 2.0)) return std::nullopt;
  const ValueId base = (by_product ? product : power)->inputs[0];
  const Node* magnitude = made_by(rewriter, base, "abs");
  return magnitude != nullptr ? magnitude->inputs[0] : base;
}

const Deviation* DeviationFinder::find(const Graph& graph, ValueId id) const {
  const Deviation* value = find_any(id);
  if (value == nullptr) return nullptr;
  const Shape& whole = graph.type(value->x).shape;
  if (graph.type(id).rank() > whole.size()) return nullptr;
  const Shape own = graph.type(id).shape.with_rank(whole.size());
  return reduced_shape(own, value->axes) == reduced_shape(whole, value->axes) ? value : nullptr;
}

std::optional<Deviation> DeviationFinder::follow(const Rewriter& rewriter, const Node& node) const {
  const Graph& graph = rewriter.graph();
  if (const auto* reduce = node.op.as<Reduce>()) {
    const Node* magnitude = made_by(rewriter, node.inputs[0], "abs");
    const std::optional<ValueId> x =
        magnitude != nullptr ? magnitude->inputs[0] : base_of_square(rewriter, node.inputs[0]);
    if (!x || reduce->fold() != Fold::kSum || graph.type(*x) != graph.type(node.inputs[0])) return std::nullopt;
    Deviation value{*x, reduce->axes, magnitude != nullptr ? Deviation::kRoot : Deviation::kVariance};
    value.is_absolute = magnitude != nullptr;
    std::ranges::sort(value.axes);
    if (!reduce->averages()) value.gain = static_cast<double>(graph.type(*x).shape.permuted(value.axes).product());
    return value;
  }
  for (size_t side = 0; side < node.inputs.size(); ++side) {
    const Deviation* value = find_any(node.inputs[side]);
    if (value == nullptr || value->weight >= 0) continue;
    // A reshape keeps the order of the deviations, unless they have been repeated.
    const int64_t count = reduced_shape(graph.type(value->x).shape, value->axes).product();
    if (node.op.as<Reshape>() != nullptr && graph.type(node.inputs[0]).elements() == count) return *value;
    if (node.op.as<Expand>() != nullptr && find(graph, node.inputs[0]) != nullptr &&
        graph.type(node.outputs[0]) == graph.type(value->x))
      return *value;
    if (const auto* function = node.op.as<Unary>()) return through_unary(*value, *function);
    if (node.op.as<Binary>() == nullptr || !activation_of(node.op).empty()) break;
    const ValueId other = node.inputs[1 - side];
    if (const auto number = scalar(graph, other)) return with_number(*value, node.op.name(), side, *number);
    if (node.op.name() != "mul" || !graph.is_constant(other) || value->form != Deviation::kInverse ||
        find(graph, node.inputs[side]) == nullptr)
      break;
    Deviation weighted = *value;
    weighted.weight = other;
    return weighted;
  }
  return std::nullopt;
}

void DeviationFinder::visit(const Rewriter& rewriter, const Node& node) {
  const TensorType& type = rewriter.graph().type(node.outputs[0]);
  const auto is_empty = [&](ValueId id) { return rewriter.graph().type(id).elements() == 0; };
  if (type.dtype != DType::kFloat32 || std::ranges::any_of(node.inputs, is_empty) || rewriter.graph().is_dynamic(node))
    return;
  if (const std::optional<Deviation> value = follow(rewriter, node); value && !value->axes.empty())
    found_.emplace(node.outputs[0], *value);
}

}  // namespace dragonet::passes
