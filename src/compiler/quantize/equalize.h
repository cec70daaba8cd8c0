// Rescales channels before quantization: cross-layer equalization (Nagel et al.) between layers, and SmoothQuant (Xiao
// et al.) after a norm.
//
// All channels of an activation share one scale, and so do all weights of one output channel. Dividing a loud channel
// and multiplying the weights that read it moves error from the activation to the weight. The factors are chosen to
// minimize an estimate of the total error.
#pragma once

#include "compiler/quantize/samples.h"
#include "compiler/quantize/sites.h"

namespace dragonet::quantize {

// `precision_of` returns the precision in which a layer will be computed. `samples` has an entry for each of the
// model's graphs. Stages are not changed, and their weights are not read.
Status equalize(Model& model, const Sites& sites, std::span<const Samples> samples,
                const std::function<Precision(int method, const Node& layer)>& precision_of);

}  // namespace dragonet::quantize
