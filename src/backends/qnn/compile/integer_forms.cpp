#include "backends/qnn/compile/integer_forms.h"

#include <cmath>
#include <set>

#include "backends/qnn/compile/paged_attention.h"
#include "backends/qnn/compile/workarounds.h"
#include "compiler/graph/layers.h"
#include "compiler/graph/value_ranges.h"
#include "ops/norm.h"
#include "ops/reduce.h"

namespace dragonet::qnn {
namespace {

using Operand = IntegerForm::Operand;

// The operators that run quantized, besides layers, reductions and data movement. Each is a single QNN operator, so it
// has no intermediate value that would need a calibrated range.
const std::set<std::string_view> kComputed = {
    "abs",    "adaptive_avg_pool", "add",     "avg_pool",  "clamp",       "cos",       "div",        "elu",
    "exp",    "fake_quantize",     "gelu",    "gelu_tanh", "hardsigmoid", "hardswish", "layer_norm", "leaky_relu",
    "matmul", "maximum",           "minimum", "mul",       "neg",         "pow",       "prelu",      "relu",
    "resize", "rms_norm",          "rsqrt",   "sigmoid",   "sin",         "softmax",   "sqrt",       "sub",
    "tanh"};

// In 16 bits these reach 45 to 65 dB, while quantization alone would leave 80 dB or more.
const std::set<std::string_view> kApproximated = {"cos",       "div",        "elu",  "exp",      "gelu",  "gelu_tanh",
                                                  "hardswish", "layer_norm", "pow",  "rms_norm", "rsqrt", "sigmoid",
                                                  "sin",       "softmax",    "sqrt", "tanh"};

// The first architecture that multiplies 16 bits by 16.
constexpr uint32_t kFirstWith16BitMatmul = 73;

IntegerForm layer_form(const Graph& graph, const Node& node, const Precision& precision) {
  const Shape& weight = graph.type(node.inputs[ops::kWeight]).shape;
  const auto* conv = node.op.as<ops::Conv>();
  // Block-quantized weights need a 1x1 kernel, but allow any stride and padding.
  const bool is_1x1 = node.op.as<ops::Linear>() != nullptr ||
                      (conv != nullptr && conv->groups == 1 && weight.size() == 4 && weight.slice(2, 4).all_are(1));
  const bool blocks = is_1x1 && precision.activations == Activations::kInt16;
  return {.inputs = {Operand::kQuantized},
          .rounds_output = true,
          .weight = blocks ? IntegerForm::Weight::kBlocks : IntegerForm::Weight::kChannels};
}

}  // namespace

std::optional<IntegerForm> integer_form(const Graph& graph, const Node& node, const Precision& precision,
                                        const Soc& soc) {
  if (has_constant_parameters(graph, node)) return layer_form(graph, node, precision);
  if (knows_its_encodings(node.op)) return paged_form(graph, node);
  const std::string_view name = node.op.name();
  const bool is_scaled_reduction =
      node.op.as<ops::Reduce>() != nullptr && node.op.traits().scaling == ops::Scaling::kCommutes;
  if (!passes_on(node, 0) && !passes_on(node, 1) && !is_scaled_reduction && !kComputed.contains(name))
    return std::nullopt;
  IntegerForm form{.rounds_output = true, .approximates = kApproximated.contains(name)};
  for (const ValueId id : node.inputs)
    form.inputs.push_back(is_float(graph.type(id).dtype) ? Operand::kQuantized : Operand::kExact);
  const bool wide = precision.activations == Activations::kInt16;
  if (name == "matmul" && wide)
    form.inputs[1] = soc.architecture >= kFirstWith16BitMatmul ? Operand::kSymmetric : Operand::kBytes;
  if (name == "pow") form.inputs[1] = Operand::kExact;
  if (node.op.as<ops::LayerNorm>() != nullptr) {
    form.inputs[1] = wide && soc.architecture >= kFirstWith16BitMatmul ? Operand::kSymmetric : Operand::kBytes;
    form.inputs[2] = Operand::kExact;
    // See mirrored_rms_norm.
    if (wide && name == "rms_norm") form.inputs[0] = Operand::kSymmetric;
  }
  // These are the encodings of HTP's lookup tables.
  const int64_t bits = precision.activation_bits();
  const double scale = std::ldexp(1, static_cast<int>(-bits));
  if ((name == "sigmoid" || name == "softmax") && works_around("fixed_output_range")) form.output = {bits, scale, 0};
  if (name == "tanh" && works_around("fixed_output_range")) form.output = {bits, 2 * scale, int64_t{1} << (bits - 1)};
  return form;
}

}  // namespace dragonet::qnn
