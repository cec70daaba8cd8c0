#include "backends/qnn/compile/shards.h"

#include <set>

namespace dragonet::qnn {

std::vector<Shard> group_into_shards(std::span<const GraphSpec> graphs, std::span<const Bytes> constants,
                                     int64_t most_bytes, bool sharing) {
  constexpr size_t kMostSharingGraphs = 64;  // Qualcomm's limit.
  struct Held {
    std::set<ConstantId> ids;
    int64_t bytes = 0;
  };
  std::vector<Shard> shards;
  std::vector<Held> held;
  for (size_t graph = 0; graph < graphs.size(); ++graph) {
    Held own;
    for_each_constant(graphs[graph],
                      [&](ConstantId id) { own.bytes += own.ids.insert(id).second ? constants[id].size() : 0; });
    size_t best = shards.size();
    int64_t most_common = -1;
    for (size_t shard = 0; shard < shards.size(); ++shard) {
      int64_t common = 0;
      for (const ConstantId id : own.ids) common += sharing && held[shard].ids.contains(id) ? constants[id].size() : 0;
      // A graph that brings little of its own belongs with its weights, even where those fill the context.
      const bool fits = held[shard].bytes + own.bytes - common <= most_bytes || common > own.bytes / 16 * 15;
      if (!fits || common <= most_common || (sharing && shards[shard].graphs.size() == kMostSharingGraphs)) continue;
      best = shard;
      most_common = common;
    }
    shards.resize(std::max(shards.size(), best + 1));
    held.resize(shards.size());
    most_common = std::max<int64_t>(most_common, 0);
    shards[best].graphs.push_back(graph);
    shards[best].repeated_bytes += most_common;
    held[best].bytes += own.bytes - most_common;
    held[best].ids.merge(own.ids);
  }
  return shards;
}

}  // namespace dragonet::qnn
