#include "compiler/passes/layout.h"

#include <set>

#include "compiler/passes/passes.h"
#include "ops/binary.h"
#include "ops/conv.h"
#include "ops/dynamic.h"
#include "ops/grid_sample.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/quantized.h"
#include "ops/reduce.h"
#include "ops/resize.h"

namespace dragonet {
namespace {

using namespace ops;

// A value of the new graph whose axis i is axis order[i] of the original.
struct Arranged {
  ValueId id;
  Dims order;
};

Dims without_ones(const Dims& order, const Shape& shape) {
  Dims axes;
  for (const int64_t axis : order) {
    if (shape[axis] != 1) axes.push_back(axis);
  }
  return axes;
}

// Returns whether two axis orders of a shape give the same layout in memory.
bool same_memory(const Dims& a, const Dims& b, const Shape& shape) {
  return without_ones(a, shape) == without_ones(b, shape);
}

Dims moved_last(const Dims& order, int64_t axis) {
  const int64_t at = inverse(order)[axis];
  return order.slice(0, at) + order.slice(at + 1, order.size()) + Dims{axis};
}

// For a tensor of shape `from` that is stored in `order`, returns the order in which the same memory holds its reshape
// to `to`. Returns nothing if the axes that the reshape merges are not adjacent in memory.
std::optional<Dims> order_after_reshape(const Shape& from, const Dims& order, const Shape& to) {
  if (from.contains(0)) return std::nullopt;
  const Dims stored = without_ones(order, from);
  std::array<Dims, kMaxRank> starting_at;  // For each stored axis, the new axes that replace it.
  int next = 0;
  for (int axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    const auto start = std::ranges::find(stored, axis) - stored.begin();
    auto position = start;
    for (int64_t have = from[axis], taken = 1; taken != have;) {
      if (taken < have) {
        starting_at[start].push_back(next);
        taken *= to[next++];
        continue;
      }
      for (++axis; from[axis] == 1;) ++axis;
      ++position;
      if (position == stored.size() || stored[position] != axis) return std::nullopt;
      have *= from[axis];
    }
  }
  Dims result;
  for (const Dims& axes : starting_at) result = result + axes;
  while (next < to.size()) result.push_back(next++);
  // A batch of one stays in front, or a backend would take the next axis for the batch.
  auto* const batch = std::ranges::find(result, 0);
  if (!to.empty() && to[0] == 1) std::rotate(result.begin(), batch, batch + 1);
  return result;
}

class LayoutPlanner {
 public:
  explicit LayoutPlanner(const Graph& source) : source_(source), versions_(source.values.size()) {}

  Result<Graph> run() {
    for (ValueId id = 0; id < std::ssize(source_.values); ++id) {
      if (source_.is_constant(id)) versions_[id] = {{result_.add_value(source_.values[id]), plain(id)}};
    }
    for (const ValueId id : source_.inputs)
      versions_[id] = {{result_.add_input(source_.type(id), source_.is_dynamic(id)), plain(id)}};
    for (const Node& node : source_.nodes) {
      origin_ = node.origin;
      DGN_TRY(visit(node));
    }
    std::set<ValueId> taken(result_.inputs.begin(), result_.inputs.end());
    for (const ValueId output : source_.outputs) {
      DGN_LET(ValueId id, arranged(output, plain(output)));
      if (result_.is_constant(id) || !taken.insert(id).second) {
        const TensorType& type = source_.type(output);
        DGN_LET(id,
                result_.add(result_.is_dynamic(id) ? Op(Cast{type.dtype}) : Op(Reshape{type.shape}), {id}, origin_));
      }
      result_.outputs.push_back(id);
    }
    DGN_TRY(passes::remove_dead_code(result_));
    return std::move(result_);
  }

 private:
  Dims plain(ValueId id) const { return Dims::iota(source_.type(id).rank()); }
  const Arranged& native(ValueId id) const { return versions_[id].front(); }

  Result<ValueId> reshaped(ValueId id, const Shape& shape) {
    if (result_.type(id).shape == shape) return id;
    if (result_.is_constant(id))
      return result_.add_constant({{result_.type(id).dtype, shape}, result_.constant(id).bytes});
    return result_.add(Reshape{shape}, {id}, origin_);
  }

  // Returns `id` in `order`. `order` may have more axes than the value: the leading axes of size 1 that broadcasting
  // adds.
  Result<ValueId> arranged(ValueId id, const Dims& order) {
    const Shape& own = source_.type(id).shape;
    const Shape shape = own.with_rank(order.size());
    const int added = order.size() - own.size();
    Dims wanted;
    for (const int64_t axis : order) {
      if (axis >= added) wanted.push_back(axis - added);
    }
    for (const Arranged& version : versions_[id]) {
      if (source_.is_dynamic(id) && version.order == wanted) return version.id;
      if (!source_.is_dynamic(id) && same_memory(version.order, wanted, own))
        return reshaped(version.id, shape.permuted(order));
    }
    const Arranged from = native(id);
    const Transpose transpose{inverse(from.order).permuted(wanted)};
    ValueId moved = 0;
    if (result_.is_constant(from.id)) {
      DGN_LET(const Tensor tensor, transformed(result_.constant(from.id), transpose));
      moved = result_.add_constant(tensor);
    } else {
      DGN_LET(moved, result_.add(transpose, {from.id}, origin_));
    }
    versions_[id].push_back({moved, wanted});
    return source_.is_dynamic(id) ? moved : reshaped(moved, shape.permuted(order));
  }

  // Emits `op` with its first `count` inputs and its outputs in `order`, and its other inputs as PyTorch has them.
  Status emit(const Node& node, const Op& op, const Dims& order, size_t count) {
    ValueIds inputs;
    for (const ValueId id : node.inputs) {
      const bool follows = inputs.size() < count && source_.type(id).rank() > 0;
      DGN_LET(inputs.emplace_back(), arranged(id, follows ? order : plain(id)));
    }
    DGN_TRY(result_.add(op, inputs, origin_));
    result_.nodes.back().quantization = node.quantization;
    result_.nodes.back().safeguards = node.safeguards;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      result_.values[result_.nodes.back().outputs[i]].dynamic = source_.is_dynamic(node.outputs[i]);
      versions_[node.outputs[i]] = {{result_.nodes.back().outputs[i], count > 0 ? order : plain(node.outputs[i])}};
    }
    return {};
  }

  // Returns the axis order of the largest input that is not constant. A tie goes to an order other than PyTorch's,
  // since a layer must have asked for that.
  Dims prevailing_order(const Node& node) const {
    Dims best = plain(node.outputs[0]);
    int64_t best_score = 0;
    for (const ValueId id : node.inputs) {
      const TensorType& type = source_.type(id);
      // A dynamic value of lower rank cannot be reshaped to add the axes that another order needs.
      if (source_.is_dynamic(id) && type.rank() < best.size()) return plain(node.outputs[0]);
      if (source_.is_constant(id) || type.rank() != best.size()) continue;
      const int64_t score = 2 * type.elements() + (native(id).order != plain(id) ? 1 : 0);
      if (score <= best_score) continue;
      best = native(id).order;
      best_score = score;
    }
    return best;
  }

  template <class T>
  Status emit_spatial(const Node& node, T op, size_t images) {
    op.channels_last = true;
    return emit(node, op, moved_last(plain(node.inputs[0]), 1), images);
  }

  template <class T>
  Status emit_along_axis(const Node& node, T op, const Dims& order) {
    op.axis = inverse(order)[op.axis];
    return emit(node, op, order, node.inputs.size());
  }

  Status visit_reshape(const Node& node, const Shape& shape) {
    const ValueId input = node.inputs[0];
    const Shape& from = source_.type(input).shape;
    const Arranged stored = native(input);
    const auto order = order_after_reshape(from, stored.order, shape);
    if (!order || source_.is_dynamic(node)) return emit(node, node.op, {}, 0);
    DGN_LET(const ValueId id, reshaped(stored.id, shape.permuted(*order)));
    versions_[node.outputs[0]] = {{id, *order}};
    return {};
  }

  // Spatial sizes are the same in either layout, so a `sized` operator on images can switch to channels-last too.
  Status visit_sized(const Node& node, Sized sized) {
    if (sized.attributes.find("channels_last") == nullptr) return emit(node, node.op, {}, 0);
    Tree::Map attributes = *sized.attributes.as<Tree::Map>();
    std::ranges::find(attributes, "channels_last", &Tree::Entry::key)->value = true;
    sized.attributes = attributes;
    return emit(node, sized, moved_last(plain(node.inputs[0]), 1),
                sized.op == Conv::name() || sized.op == ConvTranspose::name() ? 2 : 1);
  }

  Status visit(const Node& node) {
    const Op& op = node.op;
    if (const auto* size = op.as<Size>()) {
      const Arranged stored = native(node.inputs[0]);
      DGN_LET(const ValueId id, result_.add(Size{inverse(stored.order)[size->axis]}, {stored.id}, origin_));
      versions_[node.outputs[0]] = {{id, {}}};
      return {};
    }
    if (const auto* transpose = op.as<Transpose>()) {
      for (const Arranged& version : versions_[node.inputs[0]]) {
        versions_[node.outputs[0]].push_back({version.id, inverse(transpose->order).permuted(version.order)});
      }
      return {};
    }
    if (const auto* reshape = op.as<Reshape>()) return visit_reshape(node, reshape->shape);
    if (const auto* conv = op.as<Conv>()) return emit_spatial(node, *conv, 2);
    if (const auto* conv = op.as<ConvTranspose>()) return emit_spatial(node, *conv, 2);
    if (const auto* pool = op.as<Pool>()) return emit_spatial(node, *pool, 1);
    if (const auto* pool = op.as<AdaptivePool>()) return emit_spatial(node, *pool, 1);
    if (const auto* resize = op.as<Resize>()) return emit_spatial(node, *resize, 1);
    if (const auto* sample = op.as<GridSample>()) return emit_spatial(node, *sample, 1);
    if (const auto* sized = op.as<Sized>()) return visit_sized(node, *sized);

    const Dims order = prevailing_order(node);
    if (op.is(Family::kElementwise)) return emit(node, op, order, node.inputs.size());
    if (const auto* write = op.as<WriteSlice>()) return emit_along_axis(node, *write, order);
    if (const auto* concat = op.as<Concat>()) return emit_along_axis(node, *concat, order);
    if (const auto* slice = op.as<Slice>()) return emit_along_axis(node, *slice, order);
    if (const auto* reduce = op.as<ArgReduce>()) return emit_along_axis(node, *reduce, order);
    if (const auto* softmax = op.as<Softmax>())
      return emit_along_axis(node, *softmax, moved_last(order, softmax->axis));
    if (const auto* reduce = op.as<Reduce>()) {
      Dims axes = inverse(order).permuted(reduce->axes);
      std::ranges::sort(axes);
      return emit(node, Reduce{reduce->function, axes}, order, 1);
    }
    if (const auto* pad = op.as<Pad>()) {
      return emit(node, Pad{pad->before.permuted(order), pad->after.permuted(order), pad->mode, pad->value}, order, 1);
    }
    return emit(node, op, {}, 0);
  }

  const Graph& source_;
  Graph result_;
  // By original value: the layouts that exist of it. Its producer's comes first.
  std::vector<std::vector<Arranged>> versions_;
  Origin origin_;
};

}  // namespace

Result<Graph> to_channels_last(const Graph& partition) { return LayoutPlanner(partition).run(); }

}  // namespace dragonet
