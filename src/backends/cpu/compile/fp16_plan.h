// Decides which nodes compute in fp16, and which tensors stay in fp16 between them.
#pragma once

#include <map>

#include "backends/cpu/kernels/half_use.h"
#include "compiler/graph/graph.h"

namespace dragonet::cpu {

// Returns whether a node would honour Quantization::half.
bool has_fp16_form(const Graph& graph, const Node& node);

// Returns a HalfUse for each node of a graph that is ready to be packed. `merged_groups` is what merge_narrow_groups
// returned.
std::vector<HalfUse> plan_fp16(const Graph& graph, const std::map<ValueId, int64_t>& merged_groups);

}  // namespace dragonet::cpu
