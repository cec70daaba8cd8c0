#pragma once

#include <map>

#include "compiler/assemble/backend_compiler.h"
#include "compiler/graph/rewriter.h"
#include "ops/quantized.h"

namespace dragonet::cpu {

// The CPU rounds the inputs and weights of layers, and computes everything else in floats.
std::optional<IntegerForm> integer_form(const Graph& graph, const Node& node, const Precision& precision);
// Additions, small averages and concatenations of images can.
bool can_read_quantized(const Graph& graph, const Node& node);
// Where a node only rounds its operands, makes operators of that. The node may then be fused like any other.
Status spell_out_operand_roundings(Graph& graph);

// Turns each node's Quantization, whichever backend it was planned for, into operators of a channels-last graph.
// Graphs that go through the same one share their packed weights.
class IntegerLayers {
 public:
  explicit IntegerLayers(std::span<const Graph> partitions);

  Status spell_out_roundings(Graph& graph);

 private:
  Result<Tensor> panels_of(const std::shared_ptr<const QuantizedWeight>& weight, const ops::QuantizedPanels& layout);
  Result<ValueId> emit_layer(Rewriter& rewriter, const Node& node, ValueIds inputs);
  Result<ValueId> emit_routed(Rewriter& rewriter, const Node& node);
  Result<ValueId> emit_lookup(Rewriter& rewriter, const Node& node);
  Result<ValueId> emit_rounded(Rewriter& rewriter, const Node& node);

  bool keeps_codes_ = false;  // Whether the graph in hand may have tensors of codes.
  std::vector<std::shared_ptr<const QuantizedWeight>> layer_weights_;  // Those whose panels a lookup can read.
  // By weight, groups and depth.
  std::map<std::tuple<std::shared_ptr<const QuantizedWeight>, int64_t, int64_t>, Tensor> panels_;
};

}  // namespace dragonet::cpu
