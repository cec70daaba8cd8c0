#include "backends/qnn/compile/rewrites.h"
#include "compiler/graph/rewriter.h"
#include "compiler/passes/passes.h"
#include "ops/binary.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace dragonet::qnn {
namespace {

// With fewer, the operators are too small to be worth their number.
constexpr int64_t kLeastKeys = 16;

// Writes one head of a value that is [batch, heads, rows, columns], or that broadcasts to that.
class HeadWriter {
 public:
  explicit HeadWriter(Rewriter& rewriter) : rewriter_(rewriter), graph_(rewriter.graph()) {}

  // The softmax or the whole attention that `id` comes from, if nothing else needs what lies between.
  const Node* core_of(ValueId id) const {
    const Node* source = per_head_producer(id);
    if (source == nullptr || source->op.as<ops::Attention>() != nullptr || source->op.as<ops::Softmax>() != nullptr)
      return source;
    return core_of(source->inputs[0]);
  }

  Result<ValueId> head(ValueId id, int64_t index, int64_t heads) {
    const Shape shape = graph_.type(id).shape;
    if (shape.with_rank(4)[1] == 1) return id;
    // Several query heads may share one key head.
    const int64_t own = index / (heads / shape.with_rank(4)[1]);
    if (const auto projection = projection_of(id)) {
      const auto& [whole, split, order] = *projection;
      const int64_t last = graph_.type(whole).rank() - 1;
      DGN_LET(ValueId part, rewriter_.emit(ops::Slice{last, own * split[3], split[3]}, {whole}));
      DGN_LET(part, rewriter_.emit(ops::Reshape{{split[0], 1, split[1], split[3]}}, {part}));
      return order[2] == 1 ? Result<ValueId>(part) : rewriter_.emit(ops::Transpose{{0, 1, 3, 2}}, {part});
    }
    const Node* source = per_head_producer(id);
    if (source == nullptr) {
      const ops::Slice slice{shape.size() - 3, own, 1};
      if (!graph_.is_constant(id)) return rewriter_.emit(slice, {id});
      DGN_LET(const Tensor part, transformed(graph_.constant(id), slice));
      return rewriter_.constant(part);
    }
    ValueIds inputs = source->inputs;
    for (ValueId& input : inputs) {
      DGN_LET(input, head(input, index, heads));
    }
    return rewriter_.emit(source->op, inputs, source);
  }

 private:
  // A value whose last axis was split into heads, as [batch, rows, heads, columns], and then transposed.
  struct Projection {
    ValueId whole;
    Shape split;
    Dims order;
  };

  std::optional<Projection> projection_of(ValueId id) const {
    Dims order = Dims::iota(graph_.type(id).rank());
    const Node* source = rewriter_.producer(id);
    for (; source != nullptr && source->op.as<ops::Transpose>() != nullptr;
         source = rewriter_.producer(source->inputs[0]))
      order = source->op.as<ops::Transpose>()->order.permuted(order);
    if (source == nullptr || source->op.as<ops::Reshape>() == nullptr || order.size() != 4 ||
        order.slice(0, 2) != Dims{0, 2})
      return std::nullopt;
    const Shape& split = graph_.type(source->outputs[0]).shape;
    if (graph_.type(source->inputs[0]).shape.back() != split[2] * split[3]) return std::nullopt;
    return Projection{source->inputs[0], split, order};
  }

  const Node* per_head_producer(ValueId id) const {
    const Node* source = rewriter_.sole_producer(id);
    if (source == nullptr || graph_.type(id).rank() != 4 || !is_float(graph_.type(id).dtype)) return nullptr;
    const Op& op = source->op;
    const auto* softmax = op.as<ops::Softmax>();
    const bool keeps_heads = op.as<ops::MatMul>() != nullptr || op.as<ops::Attention>() != nullptr ||
                             op.is(Family::kElementwise) || (softmax != nullptr && softmax->axis == 3);
    const auto has_matrix = [&](ValueId input) { return graph_.type(input).rank() >= 2; };
    return keeps_heads && (op.name() != "matmul" || std::ranges::all_of(source->inputs, has_matrix)) ? source : nullptr;
  }

  Rewriter& rewriter_;
  const Graph& graph_;
};

// Attention ends where its heads are moved back beside each other.
Status split_at_merge(Rewriter& rewriter, const Node& node, const Tactics& tactics) {
  const auto* transpose = node.op.as<ops::Transpose>();
  if (transpose == nullptr || transpose->order != Dims{0, 2, 1, 3}) return {};
  HeadWriter writer(rewriter);
  const Node* core = writer.core_of(node.inputs[0]);
  if (core == nullptr) return {};
  const Graph& graph = rewriter.graph();
  const int64_t keys =
      core->inputs.size() > 1 ? graph.type(core->inputs[1]).shape[2] : graph.type(core->inputs[0]).shape[3];
  const Shape merged = graph.type(node.outputs[0]).shape;
  if (merged[2] == 1 || keys < kLeastKeys ||
      !(keys < kManyKeys ? tactics.split_short_attention : tactics.split_long_attention))
    return {};
  ValueIds heads(merged[2]);
  for (int64_t index = 0; index < merged[2]; ++index) {
    DGN_LET(heads[index], writer.head(node.inputs[0], index, merged[2]));
  }
  DGN_LET(const ValueId joined, rewriter.emit(ops::Concat{3}, heads));
  return rewriter.replace(ops::Reshape{merged}, {joined});
}

}  // namespace

Status split_heads(Graph& graph, const Tactics& tactics) {
  const size_t before = graph.values.size();
  DGN_TRY(Rewriter::run(graph, "split heads",
                        [&](Rewriter& rewriter, const Node& node) { return split_at_merge(rewriter, node, tactics); }));
  // Shared key heads, and the layers' slices of one mask, were each written several times.
  return graph.values.size() == before ? Status() : passes::merge_duplicates(graph);
}

}  // namespace dragonet::qnn
