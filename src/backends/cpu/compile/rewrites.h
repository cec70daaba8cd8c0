// Rewrites that suit the CPU's kernels alone.
#pragma once

#include <map>

#include "compiler/graph/graph.h"

namespace dragonet::cpu {

// Computes 16-bit float operators in fp32, where the fast kernels are, and rounds each result back as PyTorch does.
Status widen_to_fp32(Graph& graph);
// Makes an addition part of the layer that computes one of its operands, which saves a trip through memory.
Status fuse_residuals(Graph& graph);
// Makes one operator of a rotary embedding, whose parts are each too small to be worth a pass through memory.
Status fuse_rotaries(Graph& graph);
// Makes one pass of an image's multiplication by a scale for each channel, with the concatenation before it and the
// shift and the activation after it.
Status fuse_channel_scales(Graph& graph);
// Joins a large channels-last convolution's narrow groups, with zeros between their weights, until they fill a panel.
// Returns how many groups each new weight joins.
Result<std::map<ValueId, int64_t>> merge_narrow_groups(Graph& graph);

}  // namespace dragonet::cpu
