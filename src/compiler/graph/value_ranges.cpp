#include "compiler/graph/value_ranges.h"

#include <cmath>

#include "compiler/graph/layers.h"

namespace dragonet {
namespace {

using namespace ops;

// Returns the largest L1 norm of any output channel's weights.
double largest_gain(const Tensor& weight) {
  const int64_t depth = weight.type.elements() / weight.type.shape[0];
  const float* values = weight.view().as<float>();
  double largest = 0;
  for (const float* row = values; row < values + weight.type.elements(); row += depth) {
    double sum = 0;
    for (int64_t i = 0; i < depth; ++i) sum += std::fabs(row[i]);
    largest = std::max(largest, sum);
  }
  return largest;
}

// Returns whether the only effect of a huge element in this input is a huge element in the result.
bool passes_saturation(const Graph& graph, const Node& node, size_t input) {
  const Traits traits = node.op.traits();
  return traits.moved.has(input) || (traits.passes_saturation && is_float(graph.type(node.outputs[0]).dtype) &&
                                     is_float(graph.type(node.inputs[input]).dtype));
}

}  // namespace

bool holds_whole_numbers(const TensorView& tensor) {
  for (int64_t i = 0, count = tensor.type.elements(); i < count; ++i) {
    if (tensor.get(i) != std::trunc(tensor.get(i))) return false;
  }
  return true;
}

Interval bounds_of(const TensorView& tensor) {
  const int64_t count = tensor.type.elements();
  if (count == 0) return point(0);
  if (tensor.type.dtype == DType::kFloat32) {
    auto low = static_cast<float>(kInfinity);
    float high = -low;
    for (const float value : std::span(tensor.as<float>(), count)) {
      low = std::min(low, value);
      high = std::max(high, value);
    }
    return {low, high};
  }
  Interval bounds = kNothing;
  for (int64_t i = 0; i < count; ++i) bounds = hull(bounds, {tensor.get(i), tensor.get(i)});
  return bounds;
}

Interval range_of(DType dtype) {
  if (is_float(dtype)) return kEverything;
  if (dtype == DType::kBool) return kZeroToOne;
  if (dtype == DType::kUInt8) return {0, 255};
  if (dtype == DType::kUInt16) return {0, 65535};
  const double half = std::ldexp(1, static_cast<int>(size_of(dtype)) * 8 - 1);
  return {-half, half - 1};
}

bool ignores_saturation_of(const Graph& graph, const Node& node, size_t input, Intervals integer_bounds) {
  const Traits traits = node.op.traits();
  if (traits.saturable.has(input) || node.safeguards.reads_masks) return true;
  if (is_float(graph.type(node.inputs[input]).dtype) || traits.decision != Decision::kCompares) return false;
  constexpr Interval kInsideInt32{INT32_MIN + 1, INT32_MAX - 1};
  return node.inputs.size() == 1 || kInsideInt32.contains(integer_bounds[node.inputs[1 - input]]);
}

std::vector<Interval> operand_bounds(const Node& node, Intervals by_value) {
  std::vector<Interval> operands;
  for (const ValueId id : node.inputs) operands.push_back(by_value[id]);
  return operands;
}

Interval bound_result(const Graph& graph, const Node& node, std::vector<Interval> operands) {
  if (graph.type(node.outputs[0]).dtype == DType::kBool) return kZeroToOne;
  if (node.inputs.empty() || graph.is_dynamic(node)) return kEverything;
  for (size_t i = 0; i < operands.size(); ++i) {
    // An integer that may have wrapped around could have any value of its dtype.
    const Interval range = range_of(graph.type(node.inputs[i]).dtype);
    if (!range.contains(operands[i])) operands[i] = range;
  }
  if (is_layer(node.op)) {
    const Value& weight = graph.values[node.inputs[kWeight]];
    if (weight.constant && weight.type.dtype == DType::kFloat32 && weight.type.elements() > 0) {
      // The sum over a row is bounded as if each weight had the row's mean magnitude.
      const auto depth = static_cast<double>(weight.type.shape.slice(1, weight.type.rank()).product());
      operands[kWeight] = around_zero(largest_gain(graph.constant(node.inputs[kWeight])) / depth);
    }
  }
  const bool is_square = node.op.is(Family::kElementwise) && node.op.traits().scaling == Scaling::kBilinear &&
                         node.inputs[0] == node.inputs[1];
  if (is_square) operands[0] = operands[1] = {0, operands[0].magnitude()};
  return node.op.bound(operands, graph.types(node.inputs));
}

Interval possible_results(const Graph& graph, const Node& node) {
  return node.op.bound(std::vector(node.inputs.size(), kEverything), graph.types(node.inputs));
}

std::vector<Interval> initial_bounds(const Graph& graph) {
  std::vector<Interval> bounds;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id)
    bounds.push_back(graph.values[id].constant ? bounds_of(graph.constant(id).view()) : range_of(graph.type(id).dtype));
  return bounds;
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
      if (!is_float(graph.type(id).dtype)) bounds[id] = bound_result(graph, node, operand_bounds(node, bounds));
    }
  }
  return bounds;
}

std::vector<bool> tolerates_saturation(const Graph& graph) {
  const std::vector<Interval> bounds = integer_bounds(graph);
  std::vector<bool> tolerant(graph.values.size(), true);
  for (const ValueId id : graph.outputs) tolerant[id] = graph.values[id].is_mask;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (ignores_saturation_of(graph, *node, i, bounds)) continue;
      if (!tolerant[node->outputs[0]] || !passes_saturation(graph, *node, i)) tolerant[node->inputs[i]] = false;
    }
  }
  return tolerant;
}

std::vector<bool> whole_values(const Graph& graph) {
  std::vector<bool> whole;
  for (ValueId id = 0; id < std::ssize(graph.values); ++id) {
    whole.push_back(!is_float(graph.type(id).dtype) ||
                    (graph.values[id].constant && holds_whole_numbers(graph.constant(id).view())));
  }
  for (const Node& node : graph.nodes) {
    const Wholeness wholeness = node.op.traits().wholeness;
    const bool keeps = wholeness == Wholeness::kIfOperandsAre &&
                       std::ranges::all_of(node.inputs, [&](ValueId id) { return whole[id]; });
    if (keeps || wholeness == Wholeness::kAlways) whole[node.outputs[0]] = true;
  }
  return whole;
}

}  // namespace dragonet
