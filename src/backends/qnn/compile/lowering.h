// Lowers Dragonet's operators to QNN's. Each lower_*.cpp handles one family, and declares here the building blocks that
// the others use. The building blocks take any rank, and merge axes where the NPU would refuse that many.
#pragma once

#include "backends/qnn/compile/workarounds.h"
#include "backends/qnn/compile/writer.h"
#include "compiler/graph/graph.h"
#include "ops/movement.h"
#include "ops/spatial.h"
#include "ops/unary.h"

namespace dragonet::qnn {

// Lowers a partition to a QNN graph. An ErrorCode::kBackend error says why the NPU cannot take it.
Result<GraphSpec> lower(const Graph& partition, ConstantPool& pool, const Dialect& dialect);

// Returns the same graph with its constants moved to the pool `to`.
inline GraphSpec with_constants_in(ConstantPool& to, GraphSpec spec, const ConstantPool& from) {
  for_each_constant(spec, [&](ConstantId& id) { id = to.add(from.constants()[id]); });
  return spec;
}

// One node of a channels-last graph.
struct NodeToLower {
  const Op& op;
  std::vector<Ref> inputs;
  Types outputs;
  bool feeds_conv;  // Whether a convolution reads the result, directly or through slices.

  const Shape& shape() const { return outputs[0].shape; }
};

// Each returns the node's results, or none if the node is not of its family.
using Lowered = std::vector<Ref>;
Lowered lower_elementwise(Writer& w, const NodeToLower& node);
Lowered lower_movement(Writer& w, const NodeToLower& node);
Lowered lower_indexing(Writer& w, const NodeToLower& node);
Lowered lower_reduction(Writer& w, const NodeToLower& node);
Lowered lower_matmul(Writer& w, const NodeToLower& node);
Lowered lower_cache(Writer& w, const NodeToLower& node);
Lowered lower_paged_attention(Writer& w, const NodeToLower& node);
Lowered lower_conv(Writer& w, const NodeToLower& node);
Lowered lower_pool(Writer& w, const NodeToLower& node);
Lowered lower_resample(Writer& w, const NodeToLower& node);
Lowered lower_fourier(Writer& w, const NodeToLower& node);
Lowered lower_custom(Writer& w, const NodeToLower& node);

// Returns, for each value, whether it is an int8 cache that only attention reads. Such an input enters the graph as
// int8, while other integers become int32.
std::vector<bool> find_byte_caches(const Graph& graph);
// Returns the softmax of fp16 scores, after a softcap (unless that is 0) and an additive mask.
Ref attention_weights(Writer& w, const Ref& scores, const Ref& mask, double softcap);

// Most QNN operators take up to this many axes. Such shapes are left unchanged, since they decide the NPU's layout.
inline constexpr int kPlainRank = 4;

Ref unary(Writer& w, const ops::Unary& op, const Ref& x);
// `function` is the name of Dragonet's operator, such as "add".
Ref binary(Writer& w, std::string_view function, const Ref& a, const Ref& b);
Ref binary(Writer& w, std::string_view function, const Ref& a, double b);
Ref select(Writer& w, const Ref& condition, const Ref& yes, const Ref& no);
Ref cast(Writer& w, const Ref& x, Element element);

// Converts real numbers to `encoding`, or to fp16 if that is empty. Integers and bools are returned unchanged.
Ref convert(Writer& w, const Ref& x, const Encoding& encoding);
// Returns the quantized weight and bias of the current layer. The output channels lie along `axis` of `quantized`.
std::array<Ref, 2> integer_parameters(Writer& w, const Encoding& input, const Ref& quantized, int axis,
                                      const Ref& bias);

// A shape of at most kPlainRank axes for an operator that works along one axis, and that axis's position in it.
struct AlongAxis {
  AlongAxis(const Shape& whole, int64_t along);
  // Returns `shape` with another length along the axis.
  Shape with_length(int64_t length) const;

  Shape shape;
  int64_t axis;
};

Ref transpose(Writer& w, const Ref& x, const Dims& order);
Ref slice(Writer& w, const Ref& x, int64_t axis, int64_t start, int64_t length, int64_t step = 1);
Ref expand(Writer& w, const Ref& x, const Shape& shape);
Ref pad(Writer& w, Ref x, const ops::Pad& op, const Shape& shape);
Ref concat(Writer& w, const std::vector<Ref>& parts, int64_t axis);
// Gathers along `axis` the positions `position_at(i)`, for each i below `length`.
Ref take(Writer& w, const Ref& x, int64_t axis, int64_t length, const std::function<int64_t(int64_t)>& position_at);
Ref gather(Writer& w, const Ref& x, const Ref& indices, int64_t axis);

// Emits a 1x1 convolution with a weight of [outputs, inputs].
Ref pointwise_conv(Writer& w, const Ref& x, const Ref& weight, const Ref& bias);
// Emits an average pool that counts its padding, as a depthwise convolution.
Ref average_by_conv(Writer& w, const Ref& x, const Shape& kernel, const ops::Window& window, const Shape& shape);
Parameter padding(Writer& w, const ops::Window& window);

using SourcesOf = std::function<void(int64_t position, const std::function<void(int64_t source, double weight)>& add)>;
// Makes each of `length` new positions along `axis` a weighted sum of the old ones, with one matmul.
// `add_sources(position, add)` calls `add(source, weight)`.
Ref mix_along(Writer& w, const Ref& x, int axis, int64_t length, const SourcesOf& add_sources);

Ref reduce(Writer& w, std::string_view function, const Ref& x, const Dims& axes);
Ref softmax(Writer& w, const Ref& x, bool logarithm = false);
// Returns the parameters of QNN's MatMul.
Parameters matmul_parameters(bool transpose_b);
// Computes a @ b, or a @ b^T.
Ref matmul(Writer& w, const Ref& a, const Ref& b, bool transpose_b = false);

}  // namespace dragonet::qnn
