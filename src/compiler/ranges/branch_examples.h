// Derives example inputs for the internal methods of branches and loops, which stress inputs are then made from.
#pragma once

#include "compiler/trial/trace.h"

namespace dragonet::ranges {

// Gives each branch, loop condition and loop body the values that the model's example passes to it.
Status give_examples_to_branches(Model& model, const Target& target, const Runner& runner);

}  // namespace dragonet::ranges
