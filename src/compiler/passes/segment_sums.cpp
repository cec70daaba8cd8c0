#include <numeric>

#include "compiler/graph/rewriter.h"
#include "compiler/passes/passes.h"
#include "ops/binary.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/order.h"

namespace dragonet::passes {
namespace {

using namespace ops;

// Describes a value that only rearranges a cumulative sum: the cumsum node, and each element's index in its result.
struct Picks {
  const Node* scan;
  Tensor places;
};

Result<std::optional<Picks>> picks_of(const Rewriter& rewriter, ValueId id) {
  // The matrix that replaces the cumsum can have the cube of its length in elements.
  constexpr int64_t kLongest = 128;
  const Node* node = rewriter.producer(id);
  if (node == nullptr || rewriter.graph().is_dynamic(*node)) return std::nullopt;
  if (node->op.name() == "cumsum") {
    const Shape shape = rewriter.graph().type(id).shape;
    if (node->op.as<Scan>()->axis != shape.size() - 1 || shape.back() > kLongest) return std::nullopt;
    DGN_LET(const Tensor places, Tensor::allocate({DType::kInt64, shape}));
    std::iota(places.view().as<int64_t>(), places.view().as<int64_t>() + shape.product(), 0);
    return Picks{node, places};
  }
  if (node->op.as<Reshape>() == nullptr && node->op.as<Slice>() == nullptr && node->op.as<Expand>() == nullptr &&
      node->op.as<Transpose>() == nullptr)
    return std::nullopt;
  DGN_LET(std::optional<Picks> picks, picks_of(rewriter, node->inputs[0]));
  if (picks) {
    DGN_LET(picks->places, transformed(picks->places, node->op));
  }
  return picks;
}

Status sum_segments(Rewriter& rewriter, const Node& node) {
  const TensorType result = rewriter.graph().type(node.outputs[0]);
  const auto* binary = node.op.as<Binary>();
  if (node.op.name() != "sub" || !binary->activation.empty() || result.dtype != DType::kFloat32 ||
      result.elements() == 0)
    return {};
  DGN_LET(const auto ends, picks_of(rewriter, node.inputs[0]));
  DGN_LET(const auto starts, picks_of(rewriter, node.inputs[1]));
  if (!ends || !starts || ends->scan != starts->scan) return {};
  DGN_LET(const Tensor end_places, transformed(ends->places, Expand{result.shape}));
  DGN_LET(const Tensor start_places, transformed(starts->places, Expand{result.shape}));
  const ValueId terms = ends->scan->inputs[0];
  const int64_t length = rewriter.graph().type(terms).shape.back();
  const int64_t rows = rewriter.graph().type(terms).elements() / length;
  const int64_t segments = result.elements() / rows;
  if (segments * rows != result.elements() || segments > length * length) return {};
  const int64_t* end = end_places.view().as<int64_t>();
  const int64_t* start = start_places.view().as<int64_t>();
  // Every row must take the same segments as the first row, and from its own terms.
  for (int64_t i = 0; i < result.elements(); ++i) {
    const int64_t offset = i / segments * length;
    if (end[i] != offset + end[i % segments] % length || start[i] != offset + start[i % segments] % length) return {};
  }
  DGN_LET(const Tensor signs, Tensor::allocate({DType::kFloat32, {segments, length}}));
  for (int64_t i = 0; i < segments * length; ++i)
    signs.view().set(i, (i % length <= end[i / length] ? 1 : 0) - (i % length <= start[i / length] ? 1 : 0));
  DGN_LET(const ValueId flat, rewriter.emit(Reshape{{rows, length}}, {terms}));
  DGN_LET(const ValueId zeros, rewriter.filled({DType::kFloat32, {segments}}, 0));
  DGN_LET(const ValueId sums, rewriter.emit(Linear{}, {flat, rewriter.constant(signs), zeros}));
  return rewriter.replace(Reshape{result.shape}, {sums});
}

}  // namespace

Status sum_segments_directly(Graph& graph) { return Rewriter::run(graph, "sum segments directly", sum_segments); }

}  // namespace dragonet::passes
