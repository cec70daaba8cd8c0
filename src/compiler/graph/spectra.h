#pragma once

#include "compiler/graph/graph.h"

namespace dragonet {

// For each node, whether it needs fp32 so that a spectrum's quiet bins come out right.
//
// Rounding a signal or its transform spreads noise over every bin: in fp16 about 70 dB under the loud ones, and in int8
// about 45. That is harmless where the bins are next mixed by a layer or transformed back. It is not where they reach a
// logarithm, a division, an angle or the caller. No example can show this, since one of white noise has no quiet bins.
// Without `outputs_count`, bins that merely reach the caller may have that noise.
std::vector<bool> nodes_with_quiet_bins(const Graph& graph, bool outputs_count = true);

inline constexpr const char* kQuietBinsReason =
    "it handles a spectrum whose quiet bins count, and only fp32 keeps them";

}  // namespace dragonet
