#pragma once

#include "compiler/trial/trace.h"

namespace dragonet::ranges {

// Gives each branch and each part of a loop an example: the values that the model's own example passes to it.
Status give_examples_to_branches(Model& model, const Target& target, const Runner& runner);

}  // namespace dragonet::ranges
