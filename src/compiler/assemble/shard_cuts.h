#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"

namespace dragonet {

// Cuts each accelerated partition whose weights pass `limits`. Graphs that have the same weights are cut before the
// same ones, so that each piece can share all of its own with the others.
void cut_into_shards(std::span<const Method> methods, const Target& target, const WeightLimits& limits,
                     std::span<Assignment> assignments);

}  // namespace dragonet
