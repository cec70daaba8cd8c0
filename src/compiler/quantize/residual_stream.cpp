#include "compiler/quantize/residual_stream.h"

#include "compiler/graph/layers.h"
#include "ops/movement.h"
#include "ops/norm.h"

namespace dragonet::quantize {
namespace {

class StreamFinder {
 public:
  explicit StreamFinder(const Graph& graph)
      : graph_(graph), producers_(producers_of(graph)), readers_(readers_of(graph)) {}

  std::optional<ResidualStream> find() {
    const auto first = std::ranges::find_if(graph_.nodes, [&](const Node& node) { return is_foldable_norm(node); });
    if (first == graph_.nodes.end() || graph_.is_dynamic()) return std::nullopt;
    stream_.width = graph_.type(first->inputs[0]).shape.back();
    for (reach(first->inputs[0]); !waiting_.empty();) {
      const ValueId id = waiting_.back();
      waiting_.pop_back();
      follow_producer(id);
      follow_readers(id);
    }
    if (entries_.size() != 1 || exits_.size() != 1 || stream_.writers.empty()) return std::nullopt;
    stream_.entry = *entries_.begin();
    stream_.exit = *exits_.begin();
    if (stream_.entry == stream_.exit) return std::nullopt;
    return stream_;
  }

 private:
  bool is_output(ValueId id) const { return std::ranges::count(graph_.outputs, id) > 0; }

  bool is_stored_linear(const Node& node) const {
    return node.op.as<ops::Linear>() != nullptr && node.inputs.size() == ops::kResidual &&
           graph_.values[node.inputs[ops::kWeight]].stored && graph_.is_constant(node.inputs[ops::kBias]);
  }

  bool is_foldable_norm(const Node& node) const {
    const auto* norm = node.op.as<ops::LayerNorm>();
    if (norm == nullptr || norm->centred || !graph_.is_constant(node.inputs[1]) ||
        !graph_.is_constant(node.inputs[2]) || is_output(node.outputs[0]))
      return false;
    if (!std::ranges::all_of(readers_[node.outputs[0]],
                             [&](int index) { return is_stored_linear(graph_.nodes[index]); }))
      return false;
    const Tensor bias = graph_.constant(node.inputs[2]);
    return bias.type.dtype == DType::kFloat32 &&
           std::ranges::all_of(std::span(bias.view().as<float>(), bias.type.elements()),
                               [](float value) { return value == 0; });
  }

  // The operands that are in the stream if the result is. None if the node depends on the basis.
  ValueIds linked_operands(const Node& node) const {
    const auto is_row = [&](ValueId id) {
      return !graph_.is_constant(id) && graph_.type(id).rank() > 0 && graph_.type(id).shape.back() == stream_.width;
    };
    const auto is_number = [&](ValueId id) { return graph_.is_constant(id) && graph_.type(id).elements() == 1; };
    if (!is_row(node.outputs[0]) || !activation_of(node.op).empty()) return {};
    if (node.op.traits().is_sum || node.op.as<ops::Reshape>() != nullptr)
      return std::ranges::all_of(node.inputs, is_row) ? node.inputs : ValueIds();
    if (node.op.name() != "mul") return {};
    if (is_number(node.inputs[1])) return {node.inputs[0]};
    return is_number(node.inputs[0]) ? ValueIds{node.inputs[1]} : ValueIds();
  }

  void reach(ValueId id) {
    if (reached_.insert(id).second) waiting_.push_back(id);
  }

  int position(const Node& node) const { return static_cast<int>(&node - graph_.nodes.data()); }

  bool follow_link(const Node& node) {
    const ValueIds operands = linked_operands(node);
    if (operands.empty()) return false;
    stream_.links.insert(position(node));
    for (const ValueId id : operands) reach(id);
    reach(node.outputs[0]);
    return true;
  }

  void follow_producer(ValueId id) {
    const Node* source = producers_[id];
    if (source != nullptr && is_stored_linear(*source) && activation_of(source->op).empty()) {
      stream_.writers.insert(position(*source));
    } else if (source == nullptr || !follow_link(*source)) {
      entries_.insert(id);
    }
  }

  void follow_readers(ValueId id) {
    if (is_output(id)) exits_.insert(id);
    for (const int index : readers_[id]) {
      const Node& node = graph_.nodes[index];
      if (is_foldable_norm(node)) {
        stream_.norms.insert(index);
        for (const int reader : readers_[node.outputs[0]]) stream_.readers[reader] = index;
      } else if (!follow_link(node)) {
        exits_.insert(id);
      }
    }
  }

  const Graph& graph_;
  std::vector<const Node*> producers_;
  std::vector<std::vector<int>> readers_;
  ResidualStream stream_;
  std::set<ValueId> reached_, entries_, exits_;
  ValueIds waiting_;
};

}  // namespace

std::optional<ResidualStream> find_residual_stream(const Graph& graph) { return StreamFinder(graph).find(); }

}  // namespace dragonet::quantize
