#include "compiler/assemble/context_sizes.h"

#include "ops/cache.h"

namespace dragonet {
namespace {

using Attend = ops::CachedAttention;

const Attend* paged_attention(const Node& node) {
  const auto* attention = node.op.as<Attend>();
  return attention != nullptr && attention->is_paged() ? attention : nullptr;
}

}  // namespace

// A ring buffer that has not yet wrapped around behaves as a plain cache.
Result<Graph> up_to_position(Graph graph, int64_t last_position) {
  const Graph whole = graph;
  const std::vector<const Node*> producers = producers_of(whole);
  for (Node& node : graph.nodes) {
    if (paged_attention(node) == nullptr) continue;
    Shape cache = whole.type(node.inputs[Attend::kKeyCache]).shape;
    if (divide_up(last_position, cache[2]) >= cache[0]) continue;
    cache[0] = divide_up(last_position, cache[2]);
    for (const size_t input : {Attend::kKeyCache, Attend::kValueCache})
      graph.values[node.inputs[input]].type.shape = cache;
    Attend attention = *paged_attention(node);
    attention.ring = false;
    node.op = attention;
    const Node* mask = node.inputs.size() > Attend::kMask ? producers[node.inputs[Attend::kMask]] : nullptr;
    if (mask == nullptr) continue;
    graph.nodes[mask - whole.nodes.data()].op = ops::CacheMask{
        ops::KeyVisibility(attention), whole.type(node.inputs[Attend::kQueries]).shape[2], cache[0] * cache[2]};
  }
  for (const Node& node : graph.nodes) {
    DGN_LET(const Types types, node.op.infer(graph.types(node.inputs)));
    for (size_t i = 0; i < types.size(); ++i) graph.values[node.outputs[i]].type = types[i];
  }
  return graph;
}

std::vector<SmallerContext> smaller_contexts(const Method& method, const Target& target) {
  if (!target.accelerator || !target.accelerator->weight_limits().are_shared || !method.listed) return {};
  const Graph& graph = method.graph;
  const auto named = std::span(graph.inputs).first(method.input_count());
  Shape largest = {0, 0, 0, 0};
  auto position = named.end();
  for (const Node& node : graph.nodes) {
    const auto* update = node.op.as<ops::CacheUpdate>();
    if (update == nullptr || update->layout == CacheLayout::kRows) continue;
    const Shape& cache = graph.type(node.inputs[0]).shape;
    if (cache[0] * cache[2] > largest[0] * largest[2]) largest = cache;
    position = std::ranges::find(named, node.inputs[2]);
  }
  std::vector<SmallerContext> smaller;
  for (int64_t pages = 1; pages < largest[0] && position != named.end(); pages *= 2)
    smaller.push_back({static_cast<int32_t>(position - named.begin()), pages * largest[2]});
  return smaller;
}

}  // namespace dragonet
