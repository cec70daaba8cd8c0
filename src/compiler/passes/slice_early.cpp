#include <map>

#include "compiler/graph/rewriter.h"
#include "compiler/passes/passes.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace dragonet::passes {
namespace {

using namespace ops;

// How to compute a slice of a node's result: apply `op` to operands that are each sliced along the axis in `axes`, or
// left whole for kWhole.
struct Cut {
  static constexpr int64_t kWhole = -1;

  Op op;
  std::vector<int64_t> axes;
};

std::optional<Cut> through_reshape(const Shape& in, Shape out, const Slice& slice) {
  const std::optional<int64_t> axis = axis_after_reshape(out, slice.axis, in);
  out[slice.axis] = slice.length;
  return axis ? std::optional(Cut{Reshape{out}, {*axis}}) : std::nullopt;
}

std::optional<Cut> through(const Graph& graph, const Node& node, const Slice& slice) {
  const Shape& out = graph.type(node.outputs[0]).shape;
  const auto broadcast_axis = [&](ValueId id) {
    const Shape& shape = graph.type(id).shape;
    const int64_t axis = slice.axis - (out.size() - shape.size());
    return axis >= 0 && shape[axis] > 1 ? axis : Cut::kWhole;
  };
  const Op& op = node.op;
  Cut cut{op, std::vector<int64_t>(node.inputs.size(), Cut::kWhole)};
  if (op.as<Reshape>() != nullptr) return through_reshape(graph.type(node.inputs[0]).shape, out, slice);
  if (const auto* transpose = op.as<Transpose>()) return Cut{op, {transpose->order[slice.axis]}};
  if (op.is(Family::kElementwise)) {
    // An integer division must still fail wherever it would have.
    if (!is_float(graph.type(node.outputs[0]).dtype)) return std::nullopt;
    std::ranges::transform(node.inputs, cut.axes.begin(), broadcast_axis);
    return cut;
  }
  cut.axes[0] = slice.axis;
  if ((op.as<Linear>() != nullptr || op.as<LayerNorm>() != nullptr) && slice.axis < out.size() - 1 &&
      node.inputs.size() == 3)
    return cut;
  const auto* attention = op.as<Attention>();
  if (attention == nullptr || attention->causal || slice.axis != 2) return std::nullopt;
  if (node.inputs.size() > 3) cut.axes[3] = broadcast_axis(node.inputs[3]);
  return cut;
}

// Tracks whether all the uses of a value seen so far take the same slice of it.
class Demand {
 public:
  void add(const std::optional<Slice>& wanted) {
    const auto key = [](const Slice& own) { return std::tuple(own.axis, own.start, own.length, own.step); };
    const bool agrees = !std::exchange(is_used_, true) || (slice_ && wanted && key(*slice_) == key(*wanted));
    slice_ = agrees ? wanted : std::nullopt;
  }
  const std::optional<Slice>& slice() const { return slice_; }

 private:
  bool is_used_ = false;
  std::optional<Slice> slice_;
};

std::optional<Slice> slice_of_operand(const Cut& cut, size_t operand, Slice slice) {
  slice.axis = cut.axes[operand];
  return slice.axis != Cut::kWhole ? std::optional(slice) : std::nullopt;
}

// Finds each value of which only a slice is needed, and how to compute that slice. It visits users before producers, so
// one pass finds them all.
std::map<ValueId, std::pair<Cut, Slice>> find_cuts(const Graph& graph) {
  std::map<ValueId, std::pair<Cut, Slice>> cuts;
  std::vector<Demand> demands(graph.values.size());
  for (const ValueId id : graph.outputs) demands[id].add(std::nullopt);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (node->inputs.empty()) continue;
    const std::optional<Slice>& wanted = demands[node->outputs[0]].slice();
    const std::optional<Cut> cut = wanted && !graph.is_dynamic(*node) ? through(graph, *node, *wanted) : std::nullopt;
    if (cut) cuts.emplace(node->outputs[0], std::pair(*cut, *wanted));
    const auto* own = node->op.as<Slice>();
    const bool saves = own != nullptr && !node->quantization && own->length > 0 &&
                       2 * own->length <= graph.type(node->inputs[0]).shape[own->axis];
    for (size_t i = 0; i < node->inputs.size(); ++i)
      demands[node->inputs[i]].add(cut ? slice_of_operand(*cut, i, *wanted)
                                       : (saves ? std::optional(*own) : std::nullopt));
  }
  return cuts;
}

}  // namespace

Status slice_early(Graph& graph) {
  const auto cuts = find_cuts(graph);
  if (cuts.empty()) return {};
  // Each partial result is emitted beside the original node. It then replaces the slices of the whole result, which
  // leaves the original node unused.
  std::map<ValueId, ValueId> parts;
  const auto part_of = [&](Rewriter& rewriter, ValueId id, const Slice& slice) -> Result<ValueId> {
    if (parts.contains(id)) return parts[id];
    if (!graph.is_constant(id)) return rewriter.emit(slice, {id});
    DGN_LET(const Tensor part, transformed(graph.constant(id), slice));
    return rewriter.constant(part);
  };
  DGN_TRY(Rewriter::run(graph, "slice early", [&](Rewriter& rewriter, const Node& node) -> Status {
    const auto found = cuts.find(node.outputs[0]);
    if (found == cuts.end())
      return node.op.as<Slice>() != nullptr && parts.contains(node.inputs[0])
                 ? rewriter.replace({parts[node.inputs[0]]})
                 : Status();
    const auto& [cut, slice] = found->second;
    ValueIds inputs = node.inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const auto own = slice_of_operand(cut, i, slice)) {
        DGN_LET(inputs[i], part_of(rewriter, inputs[i], *own));
      }
    }
    DGN_LET(parts[node.outputs[0]], rewriter.emit(cut.op, inputs, &node));
    return {};
  }));
  // Both paths of a residual connection ask for the same slice, so there are duplicates to merge.
  return merge_duplicates(graph);
}

}  // namespace dragonet::passes
