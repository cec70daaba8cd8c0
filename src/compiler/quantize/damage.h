// Which roundings hurt a graph's outputs most.
#pragma once

#include "compiler/graph/subgraph.h"
#include "compiler/quantize/flow.h"
#include "compiler/quantize/samples.h"

namespace dragonet::quantize {

// The rounding of one value, or of one weight.
struct NoiseSource {
  bool is_weight = false;
  NodeIds nodes;                                // Those that round it; the first is where it shows.
  std::vector<std::pair<int, Rounding>> alone;  // By node: what makes this rounding and no other.
  double damage = 0;                            // The outputs' noise over their signal, from it alone.
};

// The sources among the roundings of the nodes that `counts` picks. It is told the bits: 0 for fp16.
std::vector<NoiseSource> find_sources(const Graph& graph, const Flow& flow, const Roundings& roundings,
                                      const std::function<bool(int node, bool is_weight, int64_t bits)>& counts);

// Runs the graph with each source alone, for about `work` multiply-adds in all. If that is too little for every source,
// it goes to those that are noisiest where they arise, and the others' damage is estimated from their noise.
Status measure_damage(const Samples& samples, std::span<NoiseSource> sources, double work);

}  // namespace dragonet::quantize
