#include "compiler/assemble/shard_cuts.h"

#include "compiler/assemble/context_sizes.h"
#include "compiler/assemble/weight_sizes.h"
#include "compiler/graph/layers.h"

namespace dragonet {
namespace {

// Identifies one use of a weight: the weight, and how often the graph has used it before.
using WeightUse = std::pair<const void*, int>;

// A node before which a shard may start.
struct Seam {
  int node;
  WeightUse use;
  SizedWeight weight;
  int64_t crossing;  // The number of elements in the node's input, which a cut would send off the accelerator and back.
};

struct SeamsOfPartition {
  Assignment* assignment;
  std::vector<Seam> seams;
};

// Small constants, such as masks, differ between a method's graphs, so they never start a shard.
std::vector<SeamsOfPartition> find_seams(std::span<const Method> methods, const Precision& floats, int64_t least_bytes,
                                         WeightSizes& sizes, std::span<Assignment> assignments) {
  std::vector<SeamsOfPartition> all;
  for (size_t m = 0; m < methods.size(); ++m) {
    const Graph& graph = methods[m].graph;
    std::map<const void*, int> uses;
    for (const Partition& part : partition(graph, assignments[m])) {
      if (!part.accelerated) continue;
      std::vector<Seam>& seams = all.emplace_back(SeamsOfPartition{&assignments[m]}).seams;
      for (const int index : part.nodes) {
        const Node& node = graph.nodes[index];
        const SizedWeight weight = sizes.of(graph, node, floats);
        if (weight.bytes <= least_bytes && !has_constant_parameters(graph, node)) continue;
        seams.push_back(
            {index, {weight.identity, uses[weight.identity]++}, weight, graph.type(node.inputs[0]).elements()});
      }
    }
  }
  return all;
}

// Returns how many of `seams` go into the first shard, which is at least one.
size_t shard_length(std::span<const Seam> seams, const WeightLimits& limits, const std::map<WeightUse, int>& graphs,
                    const std::set<WeightUse>& starts) {
  std::set<const void*> held;
  int64_t bytes = 0;
  int64_t compiled_bytes = 0;
  for (size_t end = 0; end < seams.size(); ++end) {
    const Seam& seam = seams[end];
    if (end > 0 && starts.contains(seam.use)) return end;
    if (!held.insert(seam.weight.identity).second) continue;
    bytes += seam.weight.bytes;
    compiled_bytes += seam.weight.unpacked_bytes * graphs.at(seam.use);
    if (end == 0 || (bytes <= limits.shard_bytes && compiled_bytes <= limits.compiled_bytes)) continue;
    // The shard may shrink by up to a quarter if fewer elements then cross the cut.
    size_t best = end;
    for (size_t other = end - 1; other >= end - end / 4; --other) {
      if (seams[other].crossing < seams[best].crossing) best = other;
    }
    return best;
  }
  return seams.size();
}

}  // namespace

void cut_into_shards(std::span<const Method> methods, const Target& target, const WeightLimits& limits,
                     std::span<Assignment> assignments) {
  WeightSizes sizes;
  const Precision floats{target.is_fp32() ? Activations::kFp32 : Activations::kFp16};
  const std::vector<SeamsOfPartition> partitions =
      find_seams(methods, floats, limits.shard_bytes / 8, sizes, assignments);
  std::map<WeightUse, int> graphs;
  for (const SeamsOfPartition& part : partitions) {
    const size_t sizes_of_context = 1 + smaller_contexts(methods[part.assignment - assignments.data()], target).size();
    for (const Seam& seam : part.seams) graphs[seam.use] += static_cast<int>(sizes_of_context);
  }
  std::set<WeightUse> starts;
  for (const SeamsOfPartition& part : partitions) {
    for (std::span<const Seam> rest = part.seams; !rest.empty();) {
      rest = rest.subspan(shard_length(rest, limits, graphs, starts));
      if (!rest.empty()) starts.insert(rest[0].use);
    }
  }
  for (const auto& [assignment, seams] : partitions) {
    for (size_t i = 1; i < seams.size(); ++i) {
      if (starts.contains(seams[i].use)) assignment->cuts.insert(seams[i].node);
    }
  }
}

}  // namespace dragonet
