#pragma once

#include "compiler/trial/trace.h"

namespace dragonet::ranges {

// Rewrites and rescales the methods that are stages, as RangePlanner does the others. Their peaks come from the graph
// that calibrates them, so that all of them take the same factors and can share their weights.
Status rewrite_stages(Model& model, const Target& target, const Runner& runner);

}  // namespace dragonet::ranges
