// Dragonet's operators as QNN's. Each lower_*.cpp has one family, and offers its building blocks to the others here.
// Those take any rank, and fold axes together where the NPU would refuse so many.
#pragma once

#include "backends/qnn/compile/workarounds.h"
#include "backends/qnn/compile/writer.h"
#include "compiler/graph/graph.h"
#include "ops/movement.h"
#include "ops/spatial.h"
#include "ops/unary.h"

namespace dragonet::qnn {

// A partition as a QNN graph. An ErrorCode::kBackend error says why the NPU cannot take it.
Result<GraphSpec> lower(const Graph& partition, ConstantPool& pool, const Dialect& dialect);

// The same graph, with its constants added to another pool.
inline GraphSpec with_constants_in(ConstantPool& to, GraphSpec spec, const ConstantPool& from) {
  for_each_constant(spec, [&](ConstantId& id) { id = to.add(from.constants()[id]); });
  return spec;
}

// One node of a channels-last graph.
struct NodeToLower {
  const Op& op;
  std::vector<Ref> inputs;
  Types outputs;
  bool feeds_conv;  // Directly, or through slices.

  const Shape& shape() const { return outputs[0].shape; }
};

// Each gives the node's results, or none if the node is not of its family.
using Lowered = std::vector<Ref>;
Lowered lower_elementwise(Writer& w, const NodeToLower& node);
Lowered lower_movement(Writer& w, const NodeToLower& node);
Lowered lower_indexing(Writer& w, const NodeToLower& node);
Lowered lower_reduction(Writer& w, const NodeToLower& node);
Lowered lower_matmul(Writer& w, const NodeToLower& node);
Lowered lower_cache(Writer& w, const NodeToLower& node);
Lowered lower_paged_attention(Writer& w, const NodeToLower& node);
Lowered lower_conv(Writer& w, const NodeToLower& node);
Lowered lower_image(Writer& w, const NodeToLower& node);
Lowered lower_fourier(Writer& w, const NodeToLower& node);
Lowered lower_custom(Writer& w, const NodeToLower& node);

// Whether an input is an int8 cache that only attention reads. It then enters as it is, where other integers are int32.
std::vector<bool> find_byte_caches(const Graph& graph);
// A softmax of fp16 scores under a softcap, if that is not 0, and an additive mask.
Ref attention_weights(Writer& w, const Ref& scores, const Ref& mask, double softcap);

// Most operators take this many axes. Up to it, shapes are left as they are, since the NPU's layout follows them.
inline constexpr int kPlainRank = 4;

Ref unary(Writer& w, const ops::Unary& op, const Ref& x);
// `function` is Dragonet's name for it.
Ref binary(Writer& w, std::string_view function, const Ref& a, const Ref& b);
Ref binary(Writer& w, std::string_view function, const Ref& a, double b);
Ref select(Writer& w, const Ref& condition, const Ref& yes, const Ref& no);
Ref cast(Writer& w, const Ref& x, Element element);

// Real numbers in `encoding`, or in fp16 if it is empty. Anything else stays as it is.
Ref convert(Writer& w, const Ref& x, const Encoding& encoding);
// The weight and the bias of the quantized layer in hand. Its output channels lie along `axis` of `codes`.
std::array<Ref, 2> integer_parameters(Writer& w, const Encoding& input, const Ref& codes, int axis, const Ref& bias);

// A shape as an operator along one of its axes takes it, and where that axis then is.
struct AlongAxis {
  AlongAxis(const Shape& whole, int64_t along);
  // The same for a shape that differs only along the axis.
  Shape with_length(int64_t length) const;

  Shape shape;
  int64_t axis;
};

Ref transpose(Writer& w, const Ref& x, const Dims& order);
Ref slice(Writer& w, const Ref& x, int64_t axis, int64_t start, int64_t length, int64_t step = 1);
Ref expand(Writer& w, const Ref& x, const Shape& shape);
Ref pad(Writer& w, Ref x, const ops::Pad& op, const Shape& shape);
Ref concat(Writer& w, const std::vector<Ref>& parts, int64_t axis);
// The positions along `axis` that `position_at(i)` gives for each i below `length`.
Ref take(Writer& w, const Ref& x, int64_t axis, int64_t length, const std::function<int64_t(int64_t)>& position_at);
Ref gather(Writer& w, const Ref& x, const Ref& indices, int64_t axis);

// An image times a weight of [outputs, inputs], plus a bias.
Ref pointwise_conv(Writer& w, const Ref& x, const Ref& weight, const Ref& bias);
// An average pool that counts its padding, as a depthwise convolution.
Ref window_means(Writer& w, const Ref& x, const Shape& kernel, const ops::Window& window, const Shape& shape);
Parameter padding(Writer& w, const ops::Window& window);

Ref reduce(Writer& w, std::string_view function, const Ref& x, const Dims& axes);
Ref softmax(Writer& w, const Ref& x, bool logarithm = false);
// Returns the parameters of QNN's MatMul.
Parameters matmul_parameters(bool transpose_b);
// a @ b, or a @ b^T.
Ref matmul(Writer& w, const Ref& a, const Ref& b, bool transpose_b = false);

}  // namespace dragonet::qnn
