#include "compiler/quantize/channel_groups.h"

#include <set>

#include "compiler/graph/layers.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/pool.h"
#include "ops/reduce.h"
#include "ops/resize.h"

namespace dragonet::quantize {
namespace {

using namespace ops;

// If per-channel scaling passes unchanged through a node, returns the channel axis on the node's other side.
std::optional<int64_t> axis_across(const Graph& graph, const Node& node, int64_t axis, bool forwards) {
  const Op& op = node.op;
  if (node.inputs.empty()) return std::nullopt;
  const Shape& in = graph.type(node.inputs[0]).shape;
  const Shape& out = graph.type(node.outputs[0]).shape;
  if (const auto* transpose = op.as<Transpose>())
    return (forwards ? inverse(transpose->order) : transpose->order)[axis];
  if (op.as<Reshape>() != nullptr) {
    if (graph.is_dynamic(node)) return std::nullopt;
    return forwards ? axis_after_reshape(in, axis, out) : axis_after_reshape(out, axis, in);
  }
  if (op.traits().scaling != Scaling::kCommutes) return std::nullopt;
  bool passes = op.as<Unary>() != nullptr;
  if (const auto* slice = op.as<Slice>()) passes = slice->axis != axis;
  if (op.as<Pad>() != nullptr) passes = in[axis] == out[axis];
  if (const auto* reduce = op.as<Reduce>()) passes = !reduce->axes.contains(axis);
  if (op.as<Pool>() != nullptr || op.as<AdaptivePool>() != nullptr || op.as<Resize>() != nullptr) passes = axis == 1;
  if (op.as<Binary>() != nullptr) passes = op.traits().is_sum && in == graph.type(node.inputs[1]).shape;
  return passes ? std::optional(axis) : std::nullopt;
}

class GroupFinder {
 public:
  explicit GroupFinder(const Graph& graph)
      : graph_(graph), producers_(producers_of(graph)), readers_(readers_of(graph)) {}

  std::optional<ChannelGroup> around(ValueId start, int64_t axis) {
    group_ = {.channels = graph_.type(start).shape[axis]};
    waiting_ = {{start, axis}};
    bool closed = true;
    while (closed && !waiting_.empty()) {
      const auto [id, own_axis] = waiting_.back();
      waiting_.pop_back();
      const auto [entry, is_new] = group_.axes.try_emplace(id, own_axis);
      closed = !open_.contains({id, own_axis}) && (is_new ? visit(id, own_axis) : entry->second == own_axis);
    }
    // Remembering the failure keeps each layer that reads a residual stream from walking all of it again.
    if (!closed) open_.insert(group_.axes.begin(), group_.axes.end());
    std::ranges::sort(group_.sinks);
    return closed ? std::optional(group_) : std::nullopt;
  }

 private:
  bool visit(ValueId id, int64_t axis) {
    if (producers_[id] == nullptr || std::ranges::count(graph_.outputs, id) > 0) return false;
    const Node& source = *producers_[id];
    const bool is_norm = source.op.as<LayerNorm>() != nullptr && graph_.is_constant(source.inputs[1]) &&
                         graph_.is_constant(source.inputs[2]);
    if (is_norm || has_constant_parameters(graph_, source)) {
      if (axis != channel_axis(graph_, source) || !activation_of(source.op).commutes_with_scale()) return false;
      group_.sources.push_back(static_cast<int>(&source - graph_.nodes.data()));
    } else if (!cross(source, axis, false)) {
      return false;
    }
    return std::ranges::all_of(readers_[id], [&](int index) {
      const Node& user = graph_.nodes[index];
      if (!has_constant_parameters(graph_, user)) return cross(user, axis, true);
      group_.sinks.push_back(index);
      return axis == channel_axis(graph_, user);
    });
  }

  bool cross(const Node& node, int64_t axis, bool forwards) {
    const std::optional<int64_t> other = axis_across(graph_, node, axis, forwards);
    if (!other) return false;
    for (const ValueId id : forwards ? node.outputs : node.inputs) waiting_.emplace_back(id, *other);
    return true;
  }

  const Graph& graph_;
  std::vector<const Node*> producers_;
  std::vector<std::vector<int>> readers_;
  ChannelGroup group_;
  std::set<std::pair<ValueId, int64_t>> open_;  // Values and axes that are known to be in no group.
  std::vector<std::pair<ValueId, int64_t>> waiting_;
};

// Replaces the parameter `id` with its scaled_runs(), and frees the old constant if nothing else uses it.
Status scale_runs(Graph& graph, std::vector<int>& uses, ValueId& id, int64_t length, auto factor_of) {
  DGN_LET(const Tensor scaled, scaled_runs(graph.constant(id), length, factor_of));
  if (--uses[id] == 0) graph.values[id].constant.reset();
  id = graph.add_constant(scaled);
  uses.push_back(1);
  return {};
}

}  // namespace

SinkWeight::SinkWeight(const Graph& graph, const Node& layer)
    : tensor(graph.constant(layer.inputs[kWeight])),
      rows(tensor.type.shape[0]),
      inputs(tensor.type.shape[1]),
      taps(tensor.type.elements() / rows / inputs),
      rows_per_group(rows / conv_groups(layer.op)) {}

std::vector<ChannelGroup> find_channel_groups(const Graph& graph) {
  GroupFinder finder(graph);
  std::vector<ChannelGroup> groups;
  std::set<ValueId> taken;
  for (const Node& node : graph.nodes) {
    if (!has_constant_parameters(graph, node) || taken.contains(node.inputs[0])) continue;
    const TensorType& weight = graph.type(node.inputs[kWeight]);
    if (weight.dtype != DType::kFloat32 || weight.elements() == 0) continue;
    std::optional<ChannelGroup> group = finder.around(node.inputs[0], channel_axis(graph, node));
    if (!group) continue;
    for (const auto& [id, axis] : group->axes) taken.insert(id);
    groups.push_back(std::move(*group));
  }
  return groups;
}

Status rescale(Graph& graph, std::vector<int>& uses, const ChannelGroup& group, std::span<const float> factors) {
  for (const int index : group.sources) {
    for (ValueId& id : std::span(graph.nodes[index].inputs).subspan(1))
      DGN_TRY(scale_runs(graph, uses, id, graph.type(id).elements() / group.channels,
                         [&](int64_t channel) { return 1 / factors[channel]; }));
  }
  for (const int index : group.sinks) {
    const SinkWeight weight(graph, graph.nodes[index]);
    DGN_TRY(scale_runs(graph, uses, graph.nodes[index].inputs[kWeight], weight.taps, [&](int64_t run) {
      return factors[weight.first_channel(run / weight.inputs) + run % weight.inputs];
    }));
  }
  return {};
}

}  // namespace dragonet::quantize
