// Finds the nodes around a Fourier transform that need fp32.
#pragma once

#include "compiler/graph/graph.h"

namespace dragonet {

// Returns, for each node, whether it needs fp32 so that the quiet bins of a spectrum come out right.
//
// Rounding a signal or its transform spreads noise over every bin: about 70 dB below the loud bins in fp16, and about
// 45 dB in int8. That is harmless if the bins are next mixed by a layer or transformed back. It is harmful if they
// reach a logarithm, a division, an angle or the caller. Running the example may not reveal this, since white noise has
// no quiet bins.
//
// If `outputs_count` is false, noise is accepted in bins that only reach the caller.
std::vector<bool> nodes_with_quiet_bins(const Graph& graph, bool outputs_count = true);

inline constexpr const char* kQuietBinsReason =
    "it handles a spectrum whose quiet bins count, and only fp32 keeps them";

}  // namespace dragonet
