// Reorders or merges consecutive linear operations to save an accelerator work.
#pragma once

#include <functional>

#include "compiler/graph/graph.h"

namespace dragonet::quantize {

// Rewrites a 1x1 convolution and the linear operation before it, if `may_move` accepts both. An average moves behind a
// convolution that reduces the channels, and a narrow 1x1 convolution is merged into the next one. This must run before
// calibration, since the values between the two operations change.
Status shorten_linear_chains(Graph& graph, const std::function<bool(const Node&)>& may_move);

}  // namespace dragonet::quantize
