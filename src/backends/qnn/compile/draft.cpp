#include "backends/qnn/compile/draft.h"

#include "compiler/graph/value_ranges.h"
#include "ops/cache.h"

namespace dragonet::qnn {
namespace {

GraphData describe_graph(const Graph& graph, GraphSpec& spec) {
  const auto port = [&](const TensorType& type, TensorIndex index) {
    const TensorSpec& tensor = spec.tensors[index];
    const bool is_quantized_cache = type.dtype == DType::kUInt8 && tensor.encoding;
    return Port{.type = type,
                .element = tensor.element,
                .shape = tensor.shape,
                .index = index,
                .encoding = is_float(type.dtype) ? tensor.encoding : Encoding(),
                .given_element = is_quantized_cache ? static_cast<uint32_t>(to_abi(tensor.element)) : 0,
                .tiled = tensor.tiled};
  };
  const std::vector<bool> masks = tolerates_saturation(graph);
  // A cache is not guarded: it is too large to scan for each token, and holds only what guarded graphs wrote.
  std::vector<bool> is_cache(graph.values.size());
  for (const Node& node : graph.nodes) {
    const size_t first = ops::first_cache_of(node.op).value_or(node.inputs.size());
    for (const ValueId id : std::span(node.inputs).subspan(first)) is_cache[id] = true;
  }
  const size_t first_failure = spec.outputs.size() - spec.failures.size();
  GraphData data{.failures = spec.failures,
                 .watch_outputs = static_cast<int32_t>(first_failure - graph.outputs.size()),
                 .watches = std::exchange(spec.watches, {}),
                 .sources = std::exchange(spec.sources, {}),
                 .limits = spec.limits};
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const ValueId id = graph.inputs[i];
    Port& input = data.inputs.emplace_back(port(graph.type(id), spec.inputs[i]));
    const bool is_narrowed_float = is_float(input.type.dtype) && input.element != Element::kFloat32;
    input.saturate = is_narrowed_float && masks[id];
    input.holds_fills = input.saturate && graph.values[id].holds_fills;
    input.guarded = !is_cache[id] && (is_narrowed_float || (input.type.dtype == DType::kInt64 && !masks[id]));
  }
  for (size_t i = 0; i < spec.outputs.size(); ++i) {
    const TensorType own{DType::kFloat32, i < first_failure ? spec.tensors[spec.outputs[i]].shape : Shape()};
    data.outputs.push_back(port(i < graph.outputs.size() ? graph.type(graph.outputs[i]) : own, spec.outputs[i]));
  }
  return data;
}

}  // namespace

Status Draft::add(const Graph& partition, const Dialect& dialect) {
  DGN_LET(lists.emplace_back(), lower(partition, weights, dialect));
  data.graphs.push_back(describe_graph(partition, lists.back()));
  constexpr int64_t kMostBytesInMemory = int64_t{256} << 20;
  if (weights.bytes() > kMostBytesInMemory) weights.spill();
  return {};
}

BackendData Draft::with_lists(ConstantPool& pool) const {
  BackendData whole = data;
  for (const GraphSpec& list : lists) whole.lists.push_back(with_constants_in(pool, list, weights));
  return whole;
}

int64_t Draft::operator_count() const {
  int64_t count = 0;
  for (const GraphSpec& list : lists) count += std::ssize(list.operators);
  return count;
}

}  // namespace dragonet::qnn
