#pragma once

#include <map>

#include "compiler/assemble/backend_compiler.h"
#include "compiler/graph/rewriter.h"
#include "ops/quantized.h"

namespace dragonet::cpu {

// The CPU quantizes the inputs and weights of layers, and computes everything else in floats.
std::optional<IntegerForm> integer_form(const Graph& graph, const Node& node, const Precision& precision);
// Returns true for additions, small average pools and concatenations of images.
bool can_read_quantized(const Graph& graph, const Node& node);
// If a node's annotation only quantizes its operands, replaces it with FakeQuantize operators. The node can then be
// fused like any other.
Status lower_operand_quantization(Graph& graph);

// Lowers each node's Quantization, whichever backend it was planned for, to operators of a channels-last graph. Graphs
// that are lowered by the same object share their packed weights.
class IntegerLayers {
 public:
  explicit IntegerLayers(std::span<const Graph> partitions);

  Status lower_quantization(Graph& graph);

 private:
  Result<Tensor> panels_of(const std::shared_ptr<const QuantizedWeight>& weight, const ops::QuantizedPanels& layout);
  Result<ValueId> emit_layer(Rewriter& rewriter, const Node& node, ValueIds inputs);
  Result<ValueId> emit_routed(Rewriter& rewriter, const Node& node);
  Result<ValueId> emit_lookup(Rewriter& rewriter, const Node& node);
  Result<ValueId> emit_quantized(Rewriter& rewriter, const Node& node);

  bool allows_quantized_ = false;  // Whether the current graph may have quantized tensors.
  // The weights whose panels a lookup can share.
  std::vector<std::shared_ptr<const QuantizedWeight>> layer_weights_;
  // The key is the weight, its groups and its depth.
  std::map<std::tuple<std::shared_ptr<const QuantizedWeight>, int64_t, int64_t>, Tensor> panels_;
};

}  // namespace dragonet::cpu
