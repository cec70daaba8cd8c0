#pragma once

#include "compiler/quantize/flow.h"
#include "compiler/quantize/samples.h"

namespace dragonet::quantize {

// A tensor's channels share one step, and so do a row's weights. This trades the two against each other, channel by
// channel: it is cross-layer equalisation (Nagel et al.) between layers, and SmoothQuant (Xiao et al.) after a norm.
//
// `precision_of` gives that in which a layer will be computed. There are Samples for each of the model's graphs.
// Stages stay as they are, and their weights are not read.
Status equalize(Model& model, const Sites& sites, std::span<const Samples> samples,
                const std::function<Precision(int method, const Node& layer)>& precision_of);

}  // namespace dragonet::quantize
