#pragma once

#include "compiler/graph/graph.h"

namespace dragonet::cpu {

inline bool is_fixed_8_bit(const Encoding& encoding) { return encoding.bits == 8 && !encoding.is_per_call(); }

// Stores a tensor in 8 bits if all its readers would quantize it to the same encoding, so no result changes. The
// graph's quantization annotations must already be lowered to operators.
Status keep_tensors_quantized(Graph& graph);

}  // namespace dragonet::cpu
