#pragma once

#include <set>

#include "compiler/quantize/flow.h"
#include "compiler/quantize/samples.h"

namespace dragonet::quantize {

// In a transformer, a few channels of what the norms read can be a thousand times the rest, which 8 bits with one step
// round to nothing. Such norms and the sums before them need 16 bits. The layers that write those channels keep 8.
// Where a few neurons of a perceptron make the outliers, those become a small one of their own. Any other layer gives
// its loud channels divided by a power of two, and a product after it multiplies them again (as in Lin et al., FQ-ViT).
//
// This adds nodes, so `sites` is out of date afterwards. It returns, for each of the model's graphs, the results of the
// nodes that need 16 bits. Only nodes that `is_narrow` picks are changed or named.
Result<std::vector<std::set<ValueId>>> isolate_outlier_channels(
    Model& model, const Sites& sites, std::span<const Samples> samples,
    const std::function<bool(int method, const Node& node)>& is_narrow);

}  // namespace dragonet::quantize
