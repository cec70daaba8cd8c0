#pragma once

#include <deque>
#include <functional>

#include "compiler/graph/graph.h"

namespace dragonet {

// Runs a pass over a graph. The pass is a rule that sees each node in turn. The rule either leaves the node alone, or
// emits new nodes and calls replace() with the values that take the place of the node's outputs.
//
// Nodes and constants are freed as soon as nothing uses them, so a weight and its folded copy are only briefly in
// memory together.
class Rewriter {
 public:
  using Rule = std::function<Status(Rewriter& rewriter, const Node& node)>;

  // Applies `rule` to every node, then verifies the graph. An invalid graph is an internal error that names `pass`.
  static Status run(Graph& graph, std::string_view pass, const Rule& rule);

  const Graph& graph() const { return graph_; }
  // Returns the node that produces a value, or null for an input or a constant.
  const Node* producer(ValueId id) const;
  // Returns the producer if the current node is the value's only user and so may absorb it, or else null.
  const Node* sole_producer(ValueId id) const { return uses_[id] == 1 ? producer(id) : nullptr; }

  ValueId constant(const Tensor& tensor);
  Result<ValueId> filled(const TensorType& type, double value);
  // Adds a node, and returns its first output. The node copies its origin, quantization and safeguards from `like`.
  // Without `like`, it copies only the origin, from the current node.
  Result<ValueId> emit(Op op, ValueIds inputs, const Node* like = nullptr);
  // Returns the outputs of the node that was emitted last.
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
  std::vector<int> producers_;  // Indices into kept_, or -1.
  ValueIds renamed_;
  const Node* current_ = nullptr;
  ValueIds emitted_, replacements_;
};

}  // namespace dragonet
