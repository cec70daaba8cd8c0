#pragma once

#include "compiler/graph/graph.h"

namespace dragonet::cpu {

inline bool is_fixed_in_bytes(const Encoding& encoding) { return encoding.bits == 8 && !encoding.is_per_call(); }

// Stores a tensor as 8-bit codes where all that read it would round it to those. Roundings must be spelled out.
Status keep_tensors_in_codes(Graph& graph);

}  // namespace dragonet::cpu
