// Which nodes compute in fp16, and which tensors stay in it between them.
#pragma once

#include <map>

#include "backends/cpu/kernels/half_use.h"
#include "compiler/graph/graph.h"

namespace dragonet::cpu {

// Whether a node would honour Quantization::half.
bool has_half_form(const Graph& graph, const Node& node);

// One for each node of a graph that is ready to be packed. `merged_groups` is what merge_narrow_groups returned.
std::vector<HalfUse> plan_halves(const Graph& graph, const std::map<ValueId, int64_t>& merged_groups);

}  // namespace dragonet::cpu
