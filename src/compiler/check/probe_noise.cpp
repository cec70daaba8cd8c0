#include "compiler/check/probe_noise.h"

#include <algorithm>
#include <utility>

#include "compiler/ranges/stress_inputs.h"

namespace dragonet {
namespace {

// Returns the encoding of the first node that quantizes the value, looking through nodes that only move it.
Encoding first_encoding(const Graph& graph, ValueId id) {
  for (const Node& node : graph.nodes) {
    const auto operand = static_cast<size_t>(std::ranges::find(node.inputs, id) - node.inputs.begin());
    if (operand == node.inputs.size()) continue;
    const Encoding encoding = node.quantization ? node.quantization->input(operand) : Encoding();
    if (encoding && !encoding.is_per_call()) return encoding;
    if (node.op.traits().moved.has(operand)) id = node.outputs[0];
  }
  return {};
}

}  // namespace

schema::Noise noise_for(const Method& method, const schema::Plan& plan, size_t input, NoiseStyle style) {
  const ValueId id = method.graph.inputs[input];
  const DType dtype = method.graph.type(id).dtype;
  const bool is_signed = style == NoiseStyle::kSigned;
  if (dtype == DType::kUInt8 && is_signed) return {0, 256};
  if (!is_float(dtype)) return is_signed ? schema::Noise{1, 1} : schema::Noise{0, 0};
  if (!method.example.empty() && ranges::is_padding_mask(method, input)) return {1, 1};
  if (const Encoding encoding = first_encoding(method.graph, id); encoding && is_signed) {
    const double peak = power_of_two_within(std::max(-encoding.low(), encoding.high()) / 2);
    return {encoding.low() <= -peak ? -peak : 0, encoding.high() >= peak ? peak : 0};
  }
  double peak = 1;
  for (const schema::InputLimit& limit : plan.limits) {
    if (std::cmp_equal(limit.input, input) && (peak < 2 * limit.least || peak > limit.most))
      peak = power_of_two_within(std::min(std::max(peak, 4 * limit.least), limit.most));
  }
  return {is_signed ? -peak : peak / 4, peak};
}

}  // namespace dragonet
