#include "backends/qnn/compile/gpu_limits.h"

#include <set>

#include "ops/conv.h"

namespace dragonet::qnn {
namespace {

// The operators that are known to take 32-bit integers as their first operand.
const std::set<std::string_view> kTakeIntegers = {"Argmax", "Argmin", "Cast", "Reshape", "StridedSlice"};

}  // namespace

std::string gpu_refusal(const Graph& graph, const GraphSpec& spec) {
  const Node& node = graph.nodes[0];
  if (node.op.name() == "fake_quantize") return "the GPU does not quantize";
  if (std::ranges::count(spec.tensors, Element::kSigned8, &TensorSpec::element) > 0) return "the GPU has no int8 cache";
  if (const auto* conv = node.op.as<ops::Conv>(); conv != nullptr && conv->groups > 1) {
    // The GPU holds channels in fours, and Qualcomm's own tests leave out groups of three as not working.
    const Shape& weight = graph.type(node.inputs[ops::kWeight]).shape;
    const bool depthwise = weight[1] == 1 && weight[0] == conv->groups;
    if (!depthwise && (weight[1] % 4 != 0 || weight[0] / conv->groups % 4 != 0))
      return "the GPU is not known to take groups whose channels are no multiple of 4";
  }
  for (const OperatorSpec& op : spec.operators) {
    if (op.type == "Conv3d") return "the GPU has no 3-D convolution";
    const TensorIndex operand = op.inputs[op.type == "ElementWiseSelect" ? 1 : 0];
    if (op.package.empty() && spec.tensors[operand].element == Element::kInt32 && !kTakeIntegers.contains(op.type))
      return cat("the GPU is not known to take integers in ", op.type);
  }
  return "";
}

}  // namespace dragonet::qnn
