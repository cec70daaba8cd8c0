// Finds where channels can be rescaled without changing a graph's results, as equalize.h needs, and rescales them.
#pragma once

#include <map>

#include "compiler/graph/graph.h"

namespace dragonet::quantize {

// A set of values in which each channel can be divided by a positive factor without changing the graph's results. The
// sources produce the values, and can fold the division into their parameters. The sinks consume the values, and can
// fold the multiplication into their weights. Every node in between commutes with the scaling.
struct ChannelGroup {
  std::map<ValueId, int64_t> axes;  // Each value's channel axis.
  std::vector<int> sources;         // Layers and norms.
  std::vector<int> sinks;           // Layers, in the graph's order.
  int64_t channels = 0;
};

std::vector<ChannelGroup> find_channel_groups(const Graph& graph);

// Divides each channel by its factor, by giving the sources and the sinks new parameters. `uses` must be the graph's
// use_counts(), and is kept up to date.
Status rescale(Graph& graph, std::vector<int>& uses, const ChannelGroup& group, std::span<const float> factors);

// Returns a copy of a float32 tensor in which each run of `length` elements is multiplied by `factor_of(run)`.
Result<Tensor> scaled_runs(const Tensor& tensor, int64_t length, auto factor_of) {
  DGN_LET(Tensor scaled, Tensor::allocate(tensor.type));
  const float* from = tensor.view().as<float>();
  auto* to = scaled.view().as<float>();
  for (int64_t run = 0, runs = tensor.type.elements() / length; run < runs; ++run) {
    const float factor = factor_of(run);
    for (int64_t i = run * length; i < (run + 1) * length; ++i) to[i] = from[i] * factor;
  }
  return scaled;
}

// A layer's weight, viewed as [row][input][tap]. A row is an output channel, and a tap is a position in the kernel. A
// row's inputs are the channels from `first_channel(row)` on.
struct SinkWeight {
  SinkWeight(const Graph& graph, const Node& layer);
  int64_t first_channel(int64_t row) const { return row / rows_per_group * inputs; }

  Tensor tensor;
  int64_t rows, inputs, taps, rows_per_group;
};

}  // namespace dragonet::quantize
