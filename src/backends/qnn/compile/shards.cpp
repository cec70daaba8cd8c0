#include "backends/qnn/compile/shards.h"

#include <map>

namespace dragonet::qnn {
namespace {

constexpr size_t kMostSharingGraphs = 64;  // Qualcomm's limit.

struct GraphGroup {
  Shard shard;
  std::map<ConstantId, int64_t> weights;  // Maps each weight to the bytes that it takes on the NPU.
  int64_t bytes = 0, compiled_bytes = 0;  // As in WeightLimits.

  int64_t bytes_shared_with(const GraphGroup& other) const {
    int64_t common = 0;
    for (const auto& [id, size] : other.weights) common += weights.contains(id) ? size : 0;
    return common;
  }
  void take(const GraphGroup& other, int64_t common) {
    shard.graphs.insert(shard.graphs.end(), other.shard.graphs.begin(), other.shard.graphs.end());
    std::ranges::sort(shard.graphs);
    shard.repeated_bytes += other.shard.repeated_bytes + common;
    weights.insert(other.weights.begin(), other.weights.end());
    bytes += other.bytes - common;
    compiled_bytes += other.compiled_bytes;
  }
};

GraphGroup group_of_one(size_t index, const GraphSpec& graph, std::span<const Bytes> constants) {
  GraphGroup group{{{index}}};
  for (const TensorSpec& tensor : graph.tensors) {
    for (const ConstantId id : {tensor.constant, tensor.channels.scales, tensor.channels.multipliers}) {
      if (id < 0) continue;
      // The library is given a byte for each 4-bit value, and packs them.
      const int64_t bytes = constants[id].size() / (id == tensor.constant && tensor.channels.bits == 4 ? 2 : 1);
      if (!group.weights.try_emplace(id, bytes).second) continue;
      group.bytes += bytes;
      group.compiled_bytes += constants[id].size();
    }
  }
  return group;
}

// Merges each group into the earlier group that shares the most weights with it, among those that `accepts` allows.
std::vector<GraphGroup> join_groups(std::span<const GraphGroup> groups, bool sharing, auto accepts) {
  std::vector<GraphGroup> joined;
  for (const GraphGroup& group : groups) {
    GraphGroup* best = nullptr;
    int64_t most_common = -1;
    for (GraphGroup& other : joined) {
      if (sharing && other.shard.graphs.size() + group.shard.graphs.size() > kMostSharingGraphs) continue;
      const int64_t common = sharing ? other.bytes_shared_with(group) : 0;
      if (common <= most_common || !accepts(other, group, common)) continue;
      best = &other;
      most_common = common;
    }
    if (best != nullptr) {
      best->take(group, most_common);
    } else {
      joined.push_back(group);
    }
  }
  return joined;
}

}  // namespace

std::vector<Shard> group_into_shards(std::span<const GraphSpec> graphs, std::span<const Bytes> constants,
                                     const WeightLimits& limits) {
  std::vector<GraphGroup> groups;
  for (size_t i = 0; i < graphs.size(); ++i) groups.push_back(group_of_one(i, graphs[i], constants));
  // The largest graphs come first, so that the pieces of a graph that was cut further join the uncut graph.
  std::ranges::stable_sort(groups, std::greater(), &GraphGroup::bytes);
  groups = join_groups(
      groups, limits.are_shared,
      [](const GraphGroup& /*host*/, const GraphGroup& guest, int64_t common) { return 2 * common > guest.bytes; });
  std::ranges::sort(groups, {}, [](const GraphGroup& group) { return group.shard.graphs[0]; });
  groups = join_groups(groups, limits.are_shared, [&](const GraphGroup& host, const GraphGroup& guest, int64_t common) {
    return host.bytes + guest.bytes - common <= limits.shard_bytes &&
           host.compiled_bytes + guest.compiled_bytes <= limits.compiled_bytes;
  });
  std::vector<Shard> shards;
  shards.reserve(groups.size());
  for (GraphGroup& group : groups) shards.push_back(std::move(group.shard));
  return shards;
}

}  // namespace dragonet::qnn
