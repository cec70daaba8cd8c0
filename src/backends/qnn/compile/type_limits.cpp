#include "backends/qnn/compile/type_limits.h"

#include <cmath>
#include <ranges>

#include "backends/qnn/compile/writer.h"
#include "base/half.h"
#include "compiler/graph/layers.h"
#include "ops/movement.h"

namespace dragonet::qnn {

TypeLimits::TypeLimits(const Graph& graph, bool stores_fp32)
    : graph_(graph),
      stores_fp32_(stores_fp32),
      bounds_(integer_bounds(graph)),
      tolerant_(tolerates_saturation(graph)),
      needs_64_bits_(graph.values.size()) {
  for (const ValueId id : graph.outputs) needs_64_bits_[id] = true;
  for (const Node& node : graph.nodes | std::views::reverse) {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (!may_be_narrowed(node, i)) needs_64_bits_[node.inputs[i]] = true;
    }
  }
}

// An integer that becomes a float is guarded as it enters the NPU, and an index or a mask may saturate.
bool TypeLimits::may_be_narrowed(const Node& node, size_t input) const {
  const ValueId result = node.outputs[0];
  const bool converts = node.op.as<ops::Cast>() != nullptr && is_float(graph_.type(result).dtype);
  return converts || ignores_saturation_of(graph_, node, input, bounds_) ||
         (node.op.traits().moved.has(input) && !needs_64_bits_[result]);
}

bool TypeLimits::fits_int32(ValueId id) const {
  return graph_.type(id).dtype != DType::kInt64 || range_of(DType::kInt32).contains(bounds_[id]);
}

std::string TypeLimits::refusal(const Node& node) const {
  constexpr const char* kTooWide = "its int64 values may not fit the NPU's 32 bits; use int32 if they do";
  constexpr const char* kBeyondFp16 = "it has a constant that fp16, which ends at 65504, cannot hold";
  if (is_routed(node.op)) return "its weights depend on the data, and the NPU would have to compute every expert";
  if (graph_.is_dynamic(node)) return "its shape depends on the data, and the NPU takes only fixed shapes";
  const bool moves_a_mask = tolerant_[node.outputs[0]];
  const ops::Operands moved = node.op.traits().moved;
  const bool only_moves = !moved.empty();
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId id = node.inputs[i];
    const bool may_saturate = ignores_saturation_of(graph_, node, i, bounds_) || (moves_a_mask && moved.has(i));
    if (!fits_int32(id) && !may_saturate && (graph_.is_constant(id) || !may_be_narrowed(node, i))) return kTooWide;
    if (!stores_fp32_ && graph_.is_constant(id) && !node.quantization && !may_saturate && !tolerant_[id] &&
        exceeds_fp16(graph_.constant(id).view()))
      return kBeyondFp16;
  }
  if (const auto* pad = node.op.as<ops::Pad>();
      pad != nullptr && !(std::fabs(pad->value) < kHalfMax) && !moves_a_mask && !stores_fp32_)
    return kBeyondFp16;
  for (const ValueId id : node.outputs) {
    if (!fits_int32(id) && !only_moves) return kTooWide;
    const DType dtype = graph_.type(id).dtype;
    if (size_of(dtype) < 4 && !range_of(dtype).contains(bounds_[id])) {
      return cat("its ", dtype, " values may wrap around, which the NPU's 32 bits would not");
    }
  }
  return "";
}

}  // namespace dragonet::qnn
