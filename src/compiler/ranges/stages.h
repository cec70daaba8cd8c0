// The fp16 rewrites for methods that are stages (see Recipe::stage_of).
#pragma once

#include "compiler/trial/trace.h"

namespace dragonet::ranges {

// Stabilizes and rescales the stages, as RangePlanner::rewrite does for other methods. Their peaks come from their
// calibration graph, so that all of them take the same factors and can share their weights.
Status rewrite_stages(Model& model, const Target& target, const Runner& runner);

}  // namespace dragonet::ranges
