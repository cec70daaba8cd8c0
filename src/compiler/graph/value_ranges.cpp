#include "compiler/graph/value_ranges.h"

#include <cmath>

#include "ops/binary.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/reduce.h"
#include "ops/resize.h"

namespace dragonet {
namespace {

using namespace ops;

constexpr Interval kUnknown{-kInfinity, kInfinity};
constexpr Interval kEmpty{kInfinity, -kInfinity};

Interval hull(Interval a, Interval b) { return {std::min(a.low, b.low), std::max(a.high, b.high)}; }
Interval point(double value) { return {value, value}; }

Interval product(Interval a, Interval b) {
  return hull(hull(point(a.low * b.low), point(a.low * b.high)), hull(point(a.high * b.low), point(a.high * b.high)));
}

Interval arithmetic(std::string_view name, Interval a, Interval b) {
  const double size = std::max(-a.low, a.high);
  if (name == "add") return {a.low + b.low, a.high + b.high};
  if (name == "sub") return {a.low - b.high, a.high - b.low};
  if (name == "mul") return product(a, b);
  if (name == "maximum") return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (name == "minimum") return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (name == "floor_div" || name == "trunc_div") return {-size, size};
  if (name == "remainder") return hull(b, point(0));
  if (name == "fmod") return hull(a, point(0));
  return kUnknown;
}

Interval bound_result(const Graph& graph, const Node& node, ValueId output, std::span<const Interval> bounds) {
  const auto operand = [&](size_t i) {
    const Interval range = range_of(graph.type(node.inputs[i]).dtype);
    return contains(range, bounds[node.inputs[i]]) ? bounds[node.inputs[i]] : range;
  };
  Interval moved = kEmpty;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    if (moves_elements_of(node, i)) moved = hull(moved, operand(i));
  }
  if (const auto* pad = node.op.as<Pad>()) moved = hull(moved, point(pad->value));
  if (moved.low <= moved.high) return moved;

  const std::string_view name = node.op.name();
  const auto count = static_cast<double>(graph.type(node.inputs[0]).elements());
  if (node.op.as<ArgReduce>() != nullptr || name == "argsort" || name == "argmax_pool" ||
      name == "adaptive_argmax_pool")
    return {0, count};
  if (is_float(graph.type(node.inputs[0]).dtype)) return kUnknown;
  if (node.op.as<Binary>() != nullptr) return arithmetic(name, operand(0), operand(1));
  if (name == "cast" || name == "amax" || name == "amin") return operand(0);
  if (name == "sum" || name == "cumsum") return product(operand(0), {0, count});
  if (name == "neg" || name == "abs" || name == "relu" || name == "sign") return product(operand(0), {-1, 1});
  return graph.type(output).dtype == DType::kBool ? Interval{0, 1} : kUnknown;
}

// Whether a huge element of this input only makes an element of the result huge.
bool passes_saturation(const Graph& graph, const Node& node, size_t input) {
  if (moves_elements_of(node, input)) return true;
  if (!is_float(graph.type(node.outputs[0]).dtype) || !is_float(graph.type(node.inputs[input]).dtype)) return false;
  const std::string_view name = node.op.name();
  if (const auto* binary = node.op.as<Binary>(); binary != nullptr && binary->activation.empty()) {
    return name == "add" || name == "sub" || name == "mul" || name == "maximum" || name == "minimum";
  }
  return name == "cast" || name == "clamp";
}

}  // namespace

Interval bounds_of(const TensorView& tensor) {
  Interval bounds = tensor.type.elements() == 0 ? point(0) : kEmpty;
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) bounds = hull(bounds, point(tensor.get(i)));
  return bounds;
}

Interval range_of(DType dtype) {
  if (is_float(dtype)) return kUnknown;
  if (dtype == DType::kBool) return {0, 1};
  if (dtype == DType::kUInt8) return {0, 255};
  if (dtype == DType::kUInt16) return {0, 65535};
  const double half = std::ldexp(1, static_cast<int>(size_of(dtype)) * 8 - 1);
  return {-half, half - 1};
}

bool moves_elements_of(const Node& node, size_t input) {
  const Op& op = node.op;
  if (op.as<Where>() != nullptr) return input > 0;
  if (op.is(Family::kGather)) return input == 0;
  if (const auto* scatter = op.as<ScatterPoints>()) return input < 2 && scatter->merge == Merge::kReplace;
  if (const auto* scatter = op.as<ScatterElements>()) return input < 2 && scatter->merge == Merge::kReplace;
  return op.as<Reshape>() != nullptr || op.as<Transpose>() != nullptr || op.as<Slice>() != nullptr ||
         op.as<WriteSlice>() != nullptr || op.as<Expand>() != nullptr || op.as<Concat>() != nullptr ||
         op.as<Pad>() != nullptr;
}

bool passes_on_first_operand(const Node& node) {
  const std::string_view name = node.op.name();
  if (const auto* pad = node.op.as<Pad>()) return pad->mode != PadMode::kConstant || pad->value == 0;
  if (const auto* resize = node.op.as<Resize>()) return resize->mode < Interpolation::kLinear;
  return name == "reshape" || name == "transpose" || name == "slice" || name == "expand" ||
         node.op.is(Family::kGather) || name == "max_pool" || name == "adaptive_max_pool" || name == "amax" ||
         name == "amin";
}

bool ignores_saturation_of(const Graph& graph, const Node& node, size_t input, std::span<const Interval> bounds) {
  const std::string_view name = node.op.name();
  if (is_float(graph.type(node.inputs[input]).dtype)) return name == "softmax" || (name == "attention" && input == 3);
  const DType result = graph.type(node.outputs[0]).dtype;
  if (node.op.is(Family::kGather)) return input > 0;
  if (name == "cached_attention") return true;
  if (node.op.is(Family::kScatter)) return input > 1;
  if (name == "cast" || name == "logical_not") return result == DType::kBool || is_float(result);
  const bool compares = node.op.as<Binary>() != nullptr && result == DType::kBool;
  return compares && contains({INT32_MIN + 1, INT32_MAX - 1}, bounds[node.inputs[1 - input]]);
}

std::vector<Interval> integer_bounds(const Graph& graph) {
  std::vector<Interval> bounds;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    const DType dtype = graph.type(id).dtype;
    bounds.push_back(graph.is_constant(id) && !is_float(dtype) ? bounds_of(graph.constant(id).view())
                                                               : range_of(dtype));
  }
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.outputs) {
      const DType dtype = graph.type(id).dtype;
      if (is_float(dtype) || dtype == DType::kBool) continue;
      bounds[id] = node.inputs.empty() || graph.is_dynamic(node) ? kUnknown : bound_result(graph, node, id, bounds);
    }
  }
  return bounds;
}

std::vector<bool> tolerates_saturation(const Graph& graph) {
  const std::vector<Interval> bounds = integer_bounds(graph);
  std::vector<bool> tolerant(graph.values.size(), true);
  for (const ValueId id : graph.outputs) tolerant[id] = false;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (ignores_saturation_of(graph, *node, i, bounds)) continue;
      if (!tolerant[node->outputs[0]] || !passes_saturation(graph, *node, i)) tolerant[node->inputs[i]] = false;
    }
  }
  return tolerant;
}

}  // namespace dragonet
