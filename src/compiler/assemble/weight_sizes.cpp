#include "compiler/assemble/weight_sizes.h"

#include "compiler/graph/layers.h"

namespace dragonet {

SizedWeight WeightSizes::of(const Graph& graph, const Node& node, Precision precision) {
  if (node.inputs.empty()) return {};
  const auto size = [&](ValueId id) { return graph.is_constant(id) ? graph.type(id).bytes() : 0; };
  const bool has_rows = has_constant_parameters(graph, node);
  const ValueId id = has_rows ? node.inputs[ops::kWeight] : std::ranges::max(node.inputs, {}, size);
  if (size(id) == 0) return {};
  const Value& value = graph.values[id];
  const void* identity = value.stored.get();
  if (identity == nullptr) identity = contents_.shared(graph.constant(id).bytes).data();
  if (const QuantizedWeight* rounded = node.quantization ? node.quantization->weight.get() : nullptr)
    precision = {Activations::kInt16, rounded->bits, !rounded->multipliers.empty()};
  const int64_t elements = value.type.elements();
  if (!has_rows || precision.weight_bits == 0) {
    const int64_t bytes = elements * (precision.activations == Activations::kFp32 ? 4 : 2);
    return {identity, bytes, bytes};
  }
  // Each row has a scale and a bias, and each block a multiplier.
  const int64_t beside = 8 * value.type.shape[0] + (precision.blocks ? elements / QuantizedWeight::kBlock : 0);
  return {identity, elements * precision.weight_bits / 8 + beside, elements + beside};
}

}  // namespace dragonet
