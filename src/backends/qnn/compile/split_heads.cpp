#include "backends/qnn/compile/rewrites.h"
#include "compiler/graph/rewriter.h"
#include "compiler/graph/strided_view.h"
#include "compiler/passes/passes.h"
#include "ops/binary.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace dragonet::qnn {
namespace {

// With fewer keys, splitting makes too many tiny operators.
constexpr int64_t kLeastKeys = 16;

// Writes one head of a value that is [batch, heads, rows, columns], or that broadcasts to that.
class HeadWriter {
 public:
  explicit HeadWriter(Rewriter& rewriter) : rewriter_(rewriter), graph_(rewriter.graph()) {}

  // Returns the softmax or attention node that `id` comes from, if nothing else uses the values between them.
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
      const auto& [whole, view, is_transposed] = *projection;
      const int64_t rows = shape[is_transposed ? 3 : 2];
      const int64_t columns = shape[is_transposed ? 2 : 3];
      const ops::Slice channels{graph_.type(whole).rank() - 1, view.offset + own * view.strides[1], columns};
      DGN_LET(ValueId part, rewriter_.emit(channels, {whole}));
      DGN_LET(part, rewriter_.emit(ops::Reshape{{shape[0], 1, rows, columns}}, {part}));
      return is_transposed ? rewriter_.emit(ops::Transpose{{0, 1, 3, 2}}, {part}) : Result<ValueId>(part);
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
  // A value with a row for each token, whose channels hold the heads, and perhaps those of other projections too.
  struct Projection {
    ValueId whole;
    StridedView view;
    bool is_transposed;  // Whether a head has its tokens along the last axis.
  };

  static bool holds_heads(const Shape& whole, const StridedView& view, int tokens, int channels) {
    const int64_t width = whole.back();
    return whole.product() == view.shape[0] * view.shape[tokens] * width &&
           view.has_stride(0, view.shape[tokens] * width) && view.has_stride(tokens, width) &&
           view.has_stride(channels, 1) && view.strides[1] > 0 &&
           view.offset + (view.shape[1] - 1) * view.strides[1] + view.shape[channels] <= width;
  }

  std::optional<Projection> projection_of(ValueId id) const {
    if (graph_.type(id).rank() != 4) return std::nullopt;
    std::vector<const Op*> steps;
    for (const Node* source = rewriter_.producer(id); source != nullptr && only_rearranges(*source);
         source = rewriter_.producer(source->inputs[0])) {
      steps.insert(steps.begin(), &source->op);
      const ValueId whole = source->inputs[0];
      const Shape& shape = graph_.type(whole).shape;
      std::optional<StridedView> view = StridedView::of(shape);
      for (const Op* op : steps) view = view ? view->after(*op) : view;
      if (!view || shape.empty()) continue;
      if (holds_heads(shape, *view, 2, 3)) return Projection{whole, *view, false};
      if (holds_heads(shape, *view, 3, 2)) return Projection{whole, *view, true};
    }
    return std::nullopt;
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
  // A factor for each query, such as whether it sees any key, is cheaper once for all the heads.
  const Node* last = rewriter.sole_producer(node.inputs[0]);
  const auto is_by_query = [&](const Shape& shape) { return shape[1] == 1 && shape[3] == 1; };
  const bool scales = last != nullptr && last->op.name() == "mul" &&
                      is_by_query(graph.type(last->inputs[1]).shape.with_rank(4)) &&
                      graph.type(last->inputs[0]) == graph.type(node.inputs[0]);
  ValueIds heads(merged[2]);
  for (int64_t index = 0; index < merged[2]; ++index) {
    DGN_LET(heads[index], writer.head(scales ? last->inputs[0] : node.inputs[0], index, merged[2]));
  }
  DGN_LET(ValueId joined, rewriter.emit(ops::Concat{3}, heads));
  if (scales) {
    DGN_LET(joined, rewriter.emit(last->op, {joined, last->inputs[1]}, last));
  }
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
