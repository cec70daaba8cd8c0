// Sensitivity analysis: measures how much the quantization of each single tensor hurts a graph's outputs. That amount
// is called its damage.
#pragma once

#include "compiler/graph/subgraph.h"
#include "compiler/quantize/flow.h"
#include "compiler/quantize/samples.h"

namespace dragonet::quantize {

// The quantization, or the rounding to fp16, of one value or one weight.
struct NoiseSource {
  bool is_weight = false;
  NodeIds nodes;  // The nodes that quantize the tensor. Its noise first appears in the first of them.
  std::vector<std::pair<int, Rounding>> alone;  // The Roundings, by node, that simulate this source and no other.
  double damage = 0;                            // The outputs' noise over their signal, with only this source active.
};

// Lists the noise sources in `roundings` that `counts` accepts. `counts` is given the bit width, which is 0 for fp16.
std::vector<NoiseSource> find_sources(const Graph& graph, const Flow& flow, const Roundings& roundings,
                                      const std::function<bool(int node, bool is_weight, int64_t bits)>& counts);

// Sets each source's damage by running the graph with that source alone, spending about `work` multiply-adds in all. If
// that is too little for every source, only those with the most local noise are run. The damage of the others is
// estimated from their local noise.
Status measure_damage(const Samples& samples, std::span<NoiseSource> sources, double work);

}  // namespace dragonet::quantize
