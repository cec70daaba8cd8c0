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
    stream_.entry = graph_.inputs[0];
    stream_.width = graph_.type(stream_.entry).shape.back();
    for (reach(stream_.entry); !waiting_.empty();) {
      const ValueId id = waiting_.back();
      waiting_.pop_back();
      if (!follow_producer(id) || !follow_readers(id)) return std::nullopt;
    }
    return stream_.last_norm >= 0 ? std::optional(stream_) : std::nullopt;
  }

 private:
  bool is_output(ValueId id) const { return std::ranges::count(graph_.outputs, id) > 0; }

  bool is_stored_linear(const Node& node) const {
    return node.op.as<ops::Linear>() != nullptr && node.inputs.size() == ops::kResidual &&
           graph_.values[node.inputs[ops::kWeight]].stored && graph_.is_constant(node.inputs[ops::kBias]);
  }

  bool is_norm_without_bias(const Node& node) const {
    const auto* norm = node.op.as<ops::LayerNorm>();
    if (norm == nullptr || norm->centred || !graph_.is_constant(node.inputs[1]) || !graph_.is_constant(node.inputs[2]))
      return false;
    const Tensor bias = graph_.constant(node.inputs[2]);
    return bias.type.dtype == DType::kFloat32 &&
           std::ranges::all_of(std::span(bias.view().as<float>(), bias.type.elements()),
                               [](float value) { return value == 0; });
  }

  // Returns the operands that are in the stream if the result is, or none if the node depends on the basis.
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

  // The follow_ functions return false if the stream meets a node whose result a rotation would change.
  bool follow_link(const Node& node) {
    const ValueIds operands = linked_operands(node);
    if (operands.empty()) return false;
    for (const ValueId id : operands) reach(id);
    reach(node.outputs[0]);
    return true;
  }

  bool follow_norm(int index) {
    const ValueId result = graph_.nodes[index].outputs[0];
    const auto is_linear = [&](int reader) { return is_stored_linear(graph_.nodes[reader]); };
    stream_.norms.insert(index);
    if (is_output(result) || !std::ranges::all_of(readers_[result], is_linear))
      return std::exchange(stream_.last_norm, index) < 0;
    for (const int reader : readers_[result]) stream_.readers[reader] = index;
    return true;
  }

  bool follow_producer(ValueId id) {
    const Node* source = producers_[id];
    if (source == nullptr) return id == stream_.entry;
    if (!is_stored_linear(*source)) return follow_link(*source);
    stream_.writers.insert(static_cast<int>(source - graph_.nodes.data()));
    return activation_of(source->op).empty();
  }

  bool follow_readers(ValueId id) {
    return !is_output(id) && std::ranges::all_of(readers_[id], [&](int index) {
      return is_norm_without_bias(graph_.nodes[index]) ? follow_norm(index) : follow_link(graph_.nodes[index]);
    });
  }

  const Graph& graph_;
  std::vector<const Node*> producers_;
  std::vector<std::vector<int>> readers_;
  ResidualStream stream_;
  std::set<ValueId> reached_;
  ValueIds waiting_;
};

}  // namespace

std::optional<ResidualStream> find_residual_stream(const Graph& graph) { return StreamFinder(graph).find(); }

}  // namespace dragonet::quantize
