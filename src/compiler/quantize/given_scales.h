// Handles models that arrive already quantized. Their graphs have fake_quantize nodes, and their constants are
// multiples of given scales. The compiler adopts those scales and does not calibrate.
#pragma once

#include "compiler/trial/trace.h"

namespace dragonet::quantize {

bool comes_quantized(const Model& model);

// Returns Roundings that compute a node in integers if the model quantizes its operands and result, unless `barred`
// returns true for it. The other nodes stay in floats, between the model's own fake_quantize nodes.
Result<Roundings> adopt_given_scales(const Model& model, const Graph& graph, const Target& target,
                                     const std::function<bool(int node)>& barred);

}  // namespace dragonet::quantize
