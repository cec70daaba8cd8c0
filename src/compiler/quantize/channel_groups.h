#pragma once

#include <map>

#include "compiler/graph/graph.h"

namespace dragonet::quantize {

// Values whose channels can each be divided by a positive number with no change to the graph's results: the nodes that
// make them can divide, the layers that use them can multiply, and all between is indifferent to scale.
struct ChannelGroup {
  std::map<ValueId, int64_t> axes;  // Each value's channel axis.
  std::vector<int> sources;         // Layers and norms.
  std::vector<int> sinks;           // Layers, in order.
  int64_t channels = 0;
};

std::vector<ChannelGroup> find_channel_groups(const Graph& graph);

// Divides each channel by its factor, by giving the sources and the sinks new parameters.
// It keeps `uses`, which are the graph's use_counts, true.
Status rescale(Graph& graph, std::vector<int>& uses, const ChannelGroup& group, std::span<const float> factors);

// A layer's weight as [row][input][tap], where a row's inputs are the channels from `first_channel(row)` on.
struct SinkWeight {
  SinkWeight(const Graph& graph, const Node& layer);
  int64_t first_channel(int64_t row) const { return row / rows_per_group * inputs; }

  Tensor tensor;
  int64_t rows, inputs, taps, rows_per_group;
};

}  // namespace dragonet::quantize
