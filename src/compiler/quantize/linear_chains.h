#pragma once

#include <functional>

#include "compiler/graph/graph.h"

namespace dragonet::quantize {

// Gives a 1x1 convolution and a linear step before it the order that costs an accelerator least, in the nodes that
// `may_move` picks. An average comes after a convolution to fewer channels, and a narrow convolution joins the next.
// Calibration must come later, as the values between them change.
Status shorten_linear_chains(Graph& graph, const std::function<bool(const Node&)>& may_move);

}  // namespace dragonet::quantize
