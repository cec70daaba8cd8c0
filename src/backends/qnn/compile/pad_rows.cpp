#include <map>

#include "backends/qnn/compile/rewrites.h"
#include "compiler/graph/rewriter.h"
#include "compiler/passes/passes.h"
#include "ops/binary.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/quantized.h"

namespace dragonet::qnn {
namespace {

constexpr int64_t kRowBlock = 8;
// A shorter sequence fits one of the NPU's blocks in any layout, and padding would lengthen it by over a fifth.
constexpr int64_t kLeastRows = 33;

// Pads sequences to a multiple of kRowBlock rows. The added rows hold arbitrary values, which never affect a real row.
class RowPadder {
 public:
  Status visit(Rewriter& rewriter, const Node& node) {
    const Graph& graph = rewriter.graph();
    if (node.inputs.empty() || node.outputs.size() != 1 || !is_float(graph.type(node.outputs[0]).dtype)) return {};
    const std::optional<PaddedForm> carry = padded_form_of(graph, node);
    if (!carry) return {};
    const int64_t length = graph.type(node.outputs[0]).shape[carry->result_axis];
    ValueIds inputs = node.inputs;
    for (size_t i = 0; i < carry->axes.size(); ++i) {
      if (carry->axes[i] < 0) continue;
      DGN_LET(inputs[i], padded(rewriter, inputs[i], carry->axes[i]));
    }
    DGN_LET(const ValueId whole, rewriter.emit(carry->op, inputs, &node));
    DGN_LET(const ValueId cropped, rewriter.emit(ops::Slice{carry->result_axis, 0, length}, {whole}));
    wholes_[cropped] = {whole, carry->result_axis};
    edges_.push_back(cropped);
    if (node.op.as<ops::Linear>() != nullptr) gained_ += graph.type(whole).elements();
    return rewriter.replace({cropped});
  }

  // Whether padding is worthwhile. Adding or dropping rows copies the tensor, which a lone linear layer does not repay.
  bool pays(const Graph& graph) const {
    const std::vector<int> uses = graph.use_counts();
    int64_t copied = 0;
    for (const ValueId id : edges_) copied += uses[id] > 0 ? graph.type(id).elements() : 0;
    return gained_ > 0 && gained_ >= 2 * copied;
  }

 private:
  struct Whole {
    ValueId id;
    int64_t axis;
  };

  // How a node runs on padded rows: its operator, and the padded axis of its result and of each operand (-1 for none).
  struct PaddedForm {
    Op op;
    int64_t result_axis;
    std::vector<int64_t> axes;
  };

  int64_t padded_axis(ValueId id) const { return wholes_.contains(id) ? wholes_.at(id).axis : -1; }

  Result<ValueId> padded(Rewriter& rewriter, ValueId id, int64_t axis) {
    if (padded_axis(id) == axis) return wholes_.at(id).id;
    const Shape shape = rewriter.graph().type(id).shape;
    ops::Pad pad{Dims::filled(shape.size(), 0), Dims::filled(shape.size(), 0)};
    pad.after[axis] = round_up(shape[axis], kRowBlock) - shape[axis];
    if (!rewriter.graph().is_constant(id)) {
      DGN_LET(edges_.emplace_back(), rewriter.emit(pad, {id}));
      return edges_.back();
    }
    // Zeros might widen the range that the constant is quantized to.
    pad.mode = ops::PadMode::kReplicate;
    DGN_LET(const Tensor longer, transformed(rewriter.graph().constant(id), pad));
    return rewriter.constant(longer);
  }

  // `first` gives the padded axes of the leading operands. The remaining operands broadcast to the result.
  static PaddedForm broadcasting(const Graph& graph, const Node& node, int64_t axis, std::vector<int64_t> first) {
    for (const ValueId id : std::span(node.inputs).subspan(first.size())) {
      const Shape& shape = graph.type(id).shape;
      const int64_t own = axis - (graph.type(node.outputs[0]).rank() - shape.size());
      first.push_back(own >= 0 && shape[own] > 1 ? own : -1);
    }
    return {node.op, axis, std::move(first)};
  }

  std::optional<PaddedForm> padded_form_of_elementwise(const Graph& graph, const Node& node) const {
    const auto source = std::ranges::find_if(node.inputs, [&](ValueId id) { return wholes_.contains(id); });
    if (source == node.inputs.end()) return std::nullopt;
    return broadcasting(graph, node,
                        padded_axis(*source) + graph.type(node.outputs[0]).rank() - graph.type(*source).rank(), {});
  }

  std::optional<PaddedForm> padded_form_of(const Graph& graph, const Node& node) const {
    const Op& op = node.op;
    if (op.is(Family::kElementwise)) return padded_form_of_elementwise(graph, node);
    const Shape& in = graph.type(node.inputs[0]).shape;
    Shape out = graph.type(node.outputs[0]).shape;
    const int64_t axis = padded_axis(node.inputs[0]);
    const int64_t rows = in.size() - 2;
    PaddedForm alike{op, axis, {axis}};
    if (op.as<ops::Linear>() != nullptr && (rows == 0 || rows == 1) && in[rows] >= kLeastRows &&
        in.product() / in.back() % kRowBlock != 0)
      return PaddedForm{op, rows, {rows}};
    if (axis < 0) return std::nullopt;
    if ((op.as<ops::Linear>() != nullptr || op.as<ops::LayerNorm>() != nullptr) && axis <= rows) return alike;
    if (const auto* softmax = op.as<ops::Softmax>(); softmax != nullptr && softmax->axis != axis) return alike;
    if (const auto* slice = op.as<ops::Slice>(); slice != nullptr && slice->axis != axis) return alike;
    if (const auto* concat = op.as<ops::Concat>(); concat != nullptr && concat->axis != axis)
      return broadcasting(graph, node, axis, {});
    if (const auto* transpose = op.as<ops::Transpose>()) return PaddedForm{op, inverse(transpose->order)[axis], {axis}};
    if (op.as<ops::MatMul>() != nullptr && axis == rows) return PaddedForm{op, out.size() - 2, {axis}};
    if (op.as<ops::Attention>() != nullptr && axis == rows) return broadcasting(graph, node, axis, {axis, -1, -1});
    if (op.as<ops::Reshape>() == nullptr) return std::nullopt;
    const std::optional<int64_t> kept = ops::axis_after_reshape(in, axis, out);
    if (!kept) return std::nullopt;
    out[*kept] = round_up(in[axis], kRowBlock);
    return PaddedForm{ops::Reshape{out}, *kept, {axis}};
  }

  std::map<ValueId, Whole> wholes_;  // The padded values, keyed by the cropped value of each.
  ValueIds edges_;
  int64_t gained_ = 0;
};

}  // namespace

Status pad_rows(Graph& graph) {
  Graph padded = graph;
  RowPadder padder;
  DGN_TRY(Rewriter::run(padded, "pad rows",
                        [&](Rewriter& rewriter, const Node& node) { return padder.visit(rewriter, node); }));
  if (padded.values.size() == graph.values.size()) return {};
  DGN_TRY(passes::merge_duplicates(padded));
  if (padder.pays(padded)) graph = std::move(padded);
  return {};
}

}  // namespace dragonet::qnn
