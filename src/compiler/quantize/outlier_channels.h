// Handles the outlier channels of transformers in 8 bits.
//
// A few channels of a norm's input can be a thousand times larger than the rest, which 8 bits with one scale would
// round to zero. Such norms, and the additions before them, need 16 bits. The layers that write those channels keep 8
// bits in one of two ways:
// - If a few neurons of an MLP cause the outliers, they are split off into a small 16-bit MLP.
// - Any other layer divides its loud channels by powers of two, and a multiplication after it restores them (as in Lin
//   et al., FQ-ViT).
#pragma once

#include <set>

#include "compiler/quantize/samples.h"
#include "compiler/quantize/sites.h"

namespace dragonet::quantize {

// Returns, for each of the model's graphs, the results of the nodes that need 16 bits. Only nodes that `is_narrow`
// accepts are changed or returned. This adds nodes, so `sites` is out of date afterwards.
Result<std::vector<std::set<ValueId>>> isolate_outlier_channels(
    Model& model, const Sites& sites, std::span<const Samples> samples,
    const std::function<bool(int method, const Node& node)>& is_narrow);

}  // namespace dragonet::quantize
