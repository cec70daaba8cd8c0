#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/quantize/precision_choices.h"

namespace dragonet {

// Where each node of one variant runs, and in which precision. The compile's loop owns it, and lends a part to each
// step that it asks for a change.
struct Decisions {
  std::vector<Assignment> placement;  // By method.
  quantize::PrecisionChoices precision;
};

}  // namespace dragonet
