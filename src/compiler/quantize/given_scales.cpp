#include "compiler/quantize/given_scales.h"

#include <cmath>

#include "compiler/graph/value_ranges.h"
#include "compiler/quantize/flow.h"
#include "compiler/quantize/weight_quantization.h"
#include "ops/quantized.h"

namespace dragonet::quantize {
namespace {

using Operand = IntegerForm::Operand;

// Returns whether every element is an allowed multiple of its row's scale. If `quantized` is not null, it receives the
// multiples.
bool is_on_grid(const Tensor& tensor, int64_t rows, const GivenScales& given, int8_t* quantized = nullptr) {
  if (given.scales.size() != 1 && std::ssize(given.scales) != rows) return false;
  const float* values = tensor.view().as<float>();
  for (int64_t i = 0, count = tensor.type.elements(), depth = count / rows; i < count; ++i) {
    const double scale = given.scales[given.scales.size() == 1 ? 0 : i / depth];
    const double level = std::round(values[i] / scale);
    const bool inside = level >= static_cast<double>(given.least) && level <= static_cast<double>(given.most);
    if (!inside || std::fabs(level * scale - values[i]) > 1e-6 * std::fabs(values[i])) return false;
    if (quantized != nullptr) quantized[i] = static_cast<int8_t>(level);
  }
  return true;
}

// Folding has moved and reshaped the constants since they were read, so a weight is matched to its scales by its
// values.
Result<std::shared_ptr<const QuantizedWeight>> given_weight(const Model& model, const Tensor& weight) {
  const int64_t rows = weight.type.shape[0];
  for (const GivenScales& given : model.given_scales) {
    if (given.least < INT8_MIN || given.most > INT8_MAX || !is_on_grid(weight, rows, given)) continue;
    DGN_LET(const Tensor ordered, channels_last(weight));
    QuantizedWeight result{given.least >= -8 && given.most <= 7 ? 4 : 8};
    DGN_LET(result.values, Tensor::allocate({DType::kInt8, ordered.type.shape}));
    is_on_grid(ordered, rows, given, result.values.view().as<int8_t>());
    for (int64_t row = 0; row < rows; ++row)
      result.scales.push_back(static_cast<float>(given.scales[given.scales.size() == 1 ? 0 : row]));
    result.bias_shifts.resize(rows);
    return std::make_shared<const QuantizedWeight>(std::move(result));
  }
  return nullptr;
}

Encoding given_encoding(const Model& model, const Tensor& constant, int64_t bits) {
  for (const GivenScales& given : model.given_scales) {
    const Encoding encoding{bits, given.scales[0], -given.least};
    if (given.scales.size() == 1 && encoding.validate().ok() && given.most - given.least <= encoding.max_quantized() &&
        is_on_grid(constant, 1, given))
      return encoding;
  }
  // A constant with a single distinct value is exact in any encoding whose range ends at that value.
  const ops::Interval bounds = bounds_of(constant.view());
  return bounds.low == bounds.high && std::isfinite(bounds.low) ? Encoding::spanning(bounds.low, bounds.high, bits)
                                                                : Encoding();
}

class GivenScaleAdopter {
 public:
  GivenScaleAdopter(const Model& model, const Graph& graph, const Target& target)
      : model_(model), graph_(graph), target_(target), flow_(graph), stored_(graph.values.size()) {
    for (const ValueId id : graph.inputs) stored_[id] = shared_encoding(id);
  }

  // Returns the node's quantization, or null if it stays in floats.
  Result<std::shared_ptr<const Quantization>> visit(int index, bool is_barred) {
    const Node& node = graph_.nodes[index];
    std::optional<Quantization> annotation;
    if (const auto* op = node.op.as<ops::FakeQuantize>()) {
      annotation = Quantization{{op->encoding}, op->encoding};
    } else if (!is_barred) {
      DGN_LET(annotation, integer_annotation(index));
    }
    // A node that only passes elements on keeps them on the quantization grid, on any backend.
    stored_[node.outputs[0]] =
        flow_.follows[index] ? stored_[node.inputs[0]] : (annotation ? annotation->output : Encoding());
    return annotation ? std::make_shared<const Quantization>(std::move(*annotation)) : nullptr;
  }

 private:
  // If every reader of a root is a fake_quantize with the same encoding, returns that encoding.
  Encoding shared_encoding(ValueId id) const {
    Encoding shared;
    for (const Flow::Read& read : flow_.readers[id]) {
      const auto* op = graph_.nodes[read.node].op.as<ops::FakeQuantize>();
      if (op == nullptr || flow_.is_output[id] || (shared && shared != op->encoding)) return {};
      shared = op->encoding;
    }
    return shared;
  }

  Result<std::optional<Quantization>> integer_annotation(int index) const {
    const Node& node = graph_.nodes[index];
    if (node.inputs.empty() || graph_.type(node.outputs[0]).dtype != DType::kFloat32) return std::nullopt;
    Quantization annotation{.output =
                                flow_.follows[index] ? stored_[node.inputs[0]] : shared_encoding(node.outputs[0])};
    const int64_t bits = annotation.output ? annotation.output.bits : stored_[node.inputs[0]].bits;
    const auto form =
        target_.first_choice().integer_form(graph_, node, {bits == 16 ? Activations::kInt16 : Activations::kInt8, 8});
    if (!form || (form->rounds_output && !annotation.output)) return std::nullopt;
    if (!form->rounds_output) annotation.output = {};
    for (size_t i = 0; i < form->inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      Encoding& read = annotation.inputs.emplace_back();
      if (form->inputs[i] == Operand::kExact) continue;
      read = graph_.is_constant(id)
                 ? given_encoding(model_, graph_.constant(id), form->inputs[i] == Operand::kBytes ? 8 : bits)
                 : stored_[id];
      if (!read) return std::nullopt;
      if (node.op.traits().moved.has(i)) read = annotation.output;
    }
    if (form->weight == IntegerForm::Weight::kNone) return annotation;
    DGN_LET(annotation.weight,
            given_weight(model_, graph_.constant(node.inputs[form->weight == IntegerForm::Weight::kTable ? 0 : 1])));
    return annotation.weight ? std::optional(annotation) : std::nullopt;
  }

  const Model& model_;
  const Graph& graph_;
  const Target& target_;
  Flow flow_;
  std::vector<Encoding> stored_;
};

}  // namespace

bool comes_quantized(const Model& model) {
  return std::ranges::any_of(model.methods, [](const Method& method) {
    return std::ranges::any_of(method.graph.nodes,
                               [](const Node& node) { return node.op.as<ops::FakeQuantize>() != nullptr; });
  });
}

Result<Roundings> adopt_given_scales(const Model& model, const Graph& graph, const Target& target,
                                     const std::function<bool(int node)>& barred) {
  GivenScaleAdopter adopter(model, graph, target);
  Roundings roundings(graph.nodes.size());
  for (int index = 0; index < std::ssize(graph.nodes); ++index) {
    DGN_LET(roundings[index].integers, adopter.visit(index, barred(index)));
    roundings[index].half = !roundings[index].integers && target.has_fp16 && !barred(index);
  }
  return roundings;
}

}  // namespace dragonet::quantize
