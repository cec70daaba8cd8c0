#include <map>

#include "backends/qnn/compile/paged_attention.h"
#include "compiler/graph/rewriter.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace dragonet::qnn {
namespace {

const Dims kHeadsBesideTokens = {0, 2, 1, 3};

class HeadSplitter {
 public:
  Status visit(Rewriter& rewriter, const Node& node) {
    const Graph& graph = rewriter.graph();
    const auto* op = node.op.as<ops::CachedAttention>();
    const Shape shape = graph.type(node.outputs[0]).shape;
    if (node.op.as<ops::QuantizedCache>() != nullptr && shape.size() == 4 && shape[0] == 1) {
      ValueIds heads(shape[1]);
      for (int64_t i = 0; i < shape[1]; ++i) {
        DGN_LET(const ValueId real, head(rewriter, node.inputs[0], 1, i));
        DGN_LET(heads[i], rewriter.emit(node.op, {real}, &node));
      }
      DGN_LET(const ValueId joined, rewriter.emit(ops::Concat{3}, heads));
      DGN_LET(const ValueId whole, with_heads_apart(rewriter, joined, shape));
      for (int64_t i = 0; i < shape[1]; ++i) heads_[{whole, i}] = heads[i];
      return rewriter.replace({whole});
    }
    if (op == nullptr || !op->is_paged()) return {};
    if (node.inputs.size() <= ops::CachedAttention::kMask || op->scale != 1 || !(op->query_bound > 0) ||
        std::ssize(op->score_bounds) != graph.type(node.inputs[ops::CachedAttention::kKeys]).shape[1])
      return fail(ErrorCode::kBackend, "over a cache in pages, the NPU needs a mask, bounds and a scale of 1");
    ValueIds inputs;
    for (const ValueId id : std::span(node.inputs).first(ops::CachedAttention::kKeyCache)) {
      for (int64_t i = 0; i < graph.type(id).shape[1]; ++i) {
        DGN_LET(inputs.emplace_back(), head(rewriter, id, 1, i));
      }
    }
    inputs.insert(inputs.end(), {node.inputs[ops::CachedAttention::kKeyCache],
                                 node.inputs[ops::CachedAttention::kValueCache], node.inputs.back()});
    DGN_LET(const ValueId joined, rewriter.emit(AttentionByHead{*op, shape[1]}, inputs, &node));
    DGN_LET(const ValueId whole, with_heads_apart(rewriter, joined, shape));
    return rewriter.replace({whole});
  }

 private:
  // The layout pass cancels this transpose against the one that follows.
  static Result<ValueId> with_heads_apart(Rewriter& rewriter, ValueId joined, const Shape& shape) {
    DGN_LET(const ValueId apart, rewriter.emit(ops::Reshape{shape.permuted(kHeadsBesideTokens)}, {joined}));
    return rewriter.emit(ops::Transpose{kHeadsBesideTokens}, {apart});
  }

  // Returns one head of a value as [1, 1, tokens, width]. The value has its heads along `axis`, which is 1 or 2, or
  // broadcasts along it. Its tokens lie along the other of those two axes.
  Result<ValueId> head(Rewriter& rewriter, ValueId id, int axis, int64_t index) {
    const Shape shape = rewriter.graph().type(id).shape.with_rank(4);
    if (shape[axis] == 1) index = 0;
    // The rewriter drops a node that has lost its last user, so a remembered head may be gone.
    const auto known = heads_.find({id, index});
    if (known != heads_.end() && rewriter.producer(known->second) != nullptr) return known->second;
    DGN_LET(const ValueId made, make_head(rewriter, id, shape, axis, index));
    return heads_[{id, index}] = made;
  }

  Result<ValueId> make_head(Rewriter& rewriter, ValueId id, const Shape& shape, int axis, int64_t index) {
    const Graph& graph = rewriter.graph();
    const Shape own = {1, 1, shape[3 - axis], shape[3]};
    const Node* source = graph.type(id).rank() == 4 ? rewriter.producer(id) : nullptr;
    if (source != nullptr) {
      const auto* transpose = source->op.as<ops::Transpose>();
      if (transpose != nullptr && transpose->order == kHeadsBesideTokens)
        return head(rewriter, source->inputs[0], 3 - axis, index);
      const Shape from = source->inputs.empty() ? Shape() : graph.type(source->inputs[0]).shape;
      // For one token, a transpose has become a reshape.
      const bool reshapes = source->op.as<ops::Reshape>() != nullptr && (axis == 2 || own[2] == 1) && !from.empty();
      if (reshapes && own[2] == 1 && from == shape.permuted(kHeadsBesideTokens))
        return head(rewriter, source->inputs[0], 3 - axis, index);
      if (reshapes && from.back() == shape[axis] * shape[3]) {
        DGN_LET(const ValueId part,
                rewriter.emit(ops::Slice{from.size() - 1, index * shape[3], shape[3]}, {source->inputs[0]}));
        return rewriter.emit(ops::Reshape{own}, {part});
      }
      if (works_on_each_head(*source)) {
        ValueIds inputs = source->inputs;
        for (ValueId& input : inputs) {
          DGN_LET(input, head(rewriter, input, axis, index));
        }
        return rewriter.emit(source->op, inputs, source);
      }
    }
    if (shape == own) return id;
    const ops::Slice slice{axis, index, 1};
    if (graph.is_constant(id)) {
      DGN_LET(const Tensor part, transformed({{graph.type(id).dtype, shape}, graph.constant(id).bytes}, slice));
      return rewriter.constant({{part.type.dtype, own}, part.bytes});
    }
    DGN_LET(const ValueId whole, rewriter.emit(ops::Reshape{shape}, {id}));
    DGN_LET(const ValueId part, rewriter.emit(slice, {whole}));
    return rewriter.emit(ops::Reshape{own}, {part});
  }

  // A guarded node is not split, since its guard would become one output for each head.
  static bool works_on_each_head(const Node& node) {
    const auto* slice = node.op.as<ops::Slice>();
    const auto* concat = node.op.as<ops::Concat>();
    return node.safeguards.guards.empty() &&
           (node.op.is(Family::kElementwise) || node.op.as<ops::LayerNorm>() != nullptr ||
            (slice != nullptr && slice->axis == 3) || (concat != nullptr && concat->axis == 3));
  }

  std::map<std::pair<ValueId, int64_t>, ValueId> heads_;
};

}  // namespace

Status split_paged_attention(Graph& graph) {
  HeadSplitter splitter;
  return Rewriter::run(graph, "split paged attention",
                       [&](Rewriter& rewriter, const Node& node) { return splitter.visit(rewriter, node); });
}

}  // namespace dragonet::qnn
