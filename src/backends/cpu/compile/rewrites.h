// Rewrites that suit only the CPU's kernels.
#pragma once

#include <map>

#include "compiler/graph/graph.h"

namespace dragonet::cpu {

// Computes 16-bit float operators in fp32, where the fast kernels are, and rounds each result back as PyTorch does.
Status widen_to_fp32(Graph& graph);
// Fuses an addition into the layer that computes one of its operands, which saves a trip through memory.
Status fuse_residuals(Graph& graph);
// Fuses a rotary embedding into one operator, because each of its parts is too small to be worth a pass through memory.
Status fuse_rotaries(Graph& graph);
// Fuses an image's per-channel multiplication with the concatenation before it, and the shift and activation after it.
Status fuse_channel_scales(Graph& graph);
// Merges a large channels-last convolution's narrow groups, with zeros between their weights, until they fill a panel.
// Returns, for each new weight, the number of groups that were merged into one.
Result<std::map<ValueId, int64_t>> merge_narrow_groups(Graph& graph);

}  // namespace dragonet::cpu
