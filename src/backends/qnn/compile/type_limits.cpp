#include "backends/qnn/compile/type_limits.h"

#include <cmath>

#include "backends/qnn/compile/writer.h"
#include "base/half.h"
#include "ops/movement.h"

namespace dragonet::qnn {

bool TypeLimits::fits_int32(ValueId id) const {
  return graph_.type(id).dtype != DType::kInt64 || range_of(DType::kInt32).contains(bounds_[id]);
}

std::string TypeLimits::refusal(const Node& node) const {
  constexpr const char* kTooWide = "its int64 values may not fit the NPU's 32 bits; use int32 if they do";
  constexpr const char* kBeyondHalf = "it has a constant that fp16, which ends at 65504, cannot hold";
  if (graph_.is_dynamic(node)) return "its shape depends on the data, and the NPU takes only fixed shapes";
  const bool moves_a_mask = tolerant_[node.outputs[0]];
  const ops::Operands moved = node.op.traits().moved;
  const bool only_moves = !moved.empty();
  // An integer that enters a partition is checked there, and one that the NPU computes is known to fit.
  const bool converts = node.op.as<ops::Cast>() != nullptr && is_float(graph_.type(node.outputs[0]).dtype);
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const ValueId id = node.inputs[i];
    const bool may_saturate =
        ignores_saturation_of(graph_, node, i, bounds_) || (moves_a_mask && moved.has(i));
    if (!fits_int32(id) && !may_saturate && !converts) return kTooWide;
    if (!single_ && graph_.is_constant(id) && !node.quantization && !may_saturate && !tolerant_[id] &&
        exceeds_half(graph_.constant(id).view()))
      return kBeyondHalf;
  }
  if (const auto* pad = node.op.as<ops::Pad>();
      pad != nullptr && !(std::fabs(pad->value) < kHalfMax) && !moves_a_mask && !single_)
    return kBeyondHalf;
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
