#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"

namespace dragonet {

// Cuts each accelerated partition whose weights exceed `limits` into smaller partitions, called shards. Graphs with the
// same weights are cut before the same weights, so that corresponding shards can share all of theirs.
void cut_into_shards(std::span<const Method> methods, const Target& target, const WeightLimits& limits,
                     std::span<Assignment> assignments);

}  // namespace dragonet
