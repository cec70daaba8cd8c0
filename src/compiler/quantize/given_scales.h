// Models that come quantized: their graphs have fake_quantize nodes, and constants that lie on given steps.
#pragma once

#include "compiler/trial/trace.h"

namespace dragonet::quantize {

bool comes_quantized(const Model& model);

// Has the backend compute in integers each node whose operands and result the model rounds, unless `barred` picks it.
// The others stay in floats, between the model's own roundings.
Result<Roundings> adopt_given_scales(const Model& model, const Graph& graph, const Target& target,
                                     const std::function<bool(int node)>& barred);

}  // namespace dragonet::quantize
