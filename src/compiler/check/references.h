// Checks a traced model against the results of its original library; see Reference in recipe.h.
#pragma once

#include "compiler/trial/trace.h"

namespace dragonet {

// Runs the references of each method's recipe in fp32, and fails unless the graphs agree with them.
Status check_references(const Model& model, const Target& target, const Runner& runner);

}  // namespace dragonet
