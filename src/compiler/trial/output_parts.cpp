#include "compiler/trial/output_parts.h"

#include "compiler/graph/value_ranges.h"
#include "ops/movement.h"

namespace dragonet {
namespace {

// Tracks where elements go by running the graph's concatenations and moves on tensors of part labels.
class PartFinder {
 public:
  explicit PartFinder(const Graph& graph)
      : graph_(graph), whole_(whole_values(graph)), producers_(producers_of(graph)), is_joined_(graph.values.size()) {
    for (const Node& node : graph.nodes) {
      const ops::Operands moved = node.op.traits().moved;
      if (!moved.has(0) || graph.is_dynamic(node)) continue;
      is_joined_[node.outputs[0]] =
          node.op.as<ops::Concat>() != nullptr || (!moved.has(1) && is_joined_[node.inputs[0]]);
    }
  }

  OutputParts find(ValueId id) {
    found_ = {};
    numbers_.clear();
    labels_.clear();
    if (!is_joined_[id]) return {{describe_part(id)}};
    const Result<Tensor> labels = labels_of(id);
    if (!labels.ok()) return {{describe_part(id)}};
    if (found_.parts.size() > 1) found_.labels = *labels;
    return found_;
  }

 private:
  // Returns the node that computed a value's elements, or null for an input or a constant.
  const Node* source_of(ValueId id) const {
    const Node* node = producers_[id];
    while (node != nullptr && node->op.traits().selects) node = producers_[node->inputs[0]];
    return node;
  }

  OutputParts::Part describe_part(ValueId id) const {
    const Node* source = source_of(id);
    return {whole_[id], source != nullptr && ops::kZeroToOne.contains(possible_results(graph_, *source))};
  }

  // Returns the index of a value's part. All the time steps that one layer computes belong to one part.
  int32_t number_of(ValueId id) {
    const Node* source = source_of(id);
    const OutputParts::Part part = describe_part(id);
    const std::string place = source != nullptr && source->op.traits().is_matmul && !source->origin.module.empty()
                                  ? describe(*source)
                                  : cat(source != nullptr ? source->outputs[0] : id);
    const auto [entry, is_new] = numbers_.try_emplace(cat(place, part.is_whole ? " whole" : ""), found_.parts.size());
    if (is_new) found_.parts.push_back(part);
    return entry->second;
  }

  Result<Tensor> labels_of(ValueId id) {
    if (labels_.contains(id)) return labels_.at(id);
    if (!is_joined_[id]) {
      DGN_LET(const Tensor labels, Tensor::allocate({DType::kInt32, graph_.type(id).shape}));
      std::fill_n(labels.view().as<int32_t>(), labels.type.elements(), number_of(id));
      return labels_[id] = labels;
    }
    const Node& node = *producers_[id];
    std::vector<Tensor> operands;
    for (const ValueId operand : node.inputs) {
      // Computed indices are replaced by zeros. They select rows, and every row has the same arrangement of parts.
      const bool is_moved = node.op.traits().moved.has(operands.size());
      DGN_LET(operands.emplace_back(), is_moved ? labels_of(operand) : indices(operand));
    }
    DGN_LET(const auto results, evaluate(node.op, operands));
    return labels_[id] = results[0];
  }

  Result<Tensor> indices(ValueId id) const {
    return graph_.is_constant(id) ? graph_.constant(id) : Tensor::allocate(graph_.type(id));
  }

  const Graph& graph_;
  std::vector<bool> whole_;
  std::vector<const Node*> producers_;
  std::vector<bool> is_joined_;
  // These describe the result that find() is working on.
  OutputParts found_;
  std::map<std::string, int32_t> numbers_;
  std::map<ValueId, Tensor> labels_;
};

}  // namespace

std::vector<OutputParts> find_parts(const Graph& graph, const ValueIds& ids) {
  PartFinder finder(graph);
  std::vector<OutputParts> parts;
  for (const ValueId id : ids) parts.push_back(finder.find(id));
  return parts;
}

}  // namespace dragonet
