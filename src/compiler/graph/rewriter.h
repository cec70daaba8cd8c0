#pragma once

#include <deque>
#include <functional>

#include "compiler/graph/graph.h"

namespace dragonet {

// Shows a rule each node in turn. The rule leaves it alone, or emits nodes and names what replaces its outputs.
// A node or constant goes as soon as nothing uses it, so a folded weight never outlives its replacement for long.
class Rewriter {
 public:
  using Rule = std::function<Status(Rewriter& rewriter, const Node& node)>;

  // Applies `rule`, then verifies the graph; a fault is an internal error that names `pass`.
  static Status run(Graph& graph, std::string_view pass, const Rule& rule);

  const Graph& graph() const { return graph_; }
  // Null for inputs and constants.
  const Node* producer(ValueId id) const;
  // The producer, if the node in hand is its only user, and so may absorb it.
  const Node* sole_producer(ValueId id) const { return uses_[id] == 1 ? producer(id) : nullptr; }

  ValueId constant(const Tensor& tensor);
  Result<ValueId> filled(const TensorType& type, double value);
  // The new node takes its origin, quantization and safeguards from `like`, or else its origin from the node in hand.
  // Returns its first output.
  Result<ValueId> emit(Op op, ValueIds inputs, const Node* like = nullptr);
  // The outputs of the node that was emitted last.
  const ValueIds& emitted() const { return emitted_; }
  Status replace(ValueIds values);
  Status replace(Op op, ValueIds inputs, const Node* like = nullptr);

 private:
  explicit Rewriter(Graph& graph);
  Status visit(Node node, const Rule& rule);
  void keep(Node node);
  void release(ValueIds values);
  bool is_unused(const Node& node) const;
  void track_new_values();

  Graph& graph_;
  std::deque<std::optional<Node>> kept_;
  std::vector<int> uses_;
  std::vector<int> producers_;  // Positions in kept_, or -1.
  ValueIds renamed_;
  const Node* current_ = nullptr;
  ValueIds emitted_, replacements_;
};

}  // namespace dragonet
