#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/quantize/precision_choices.h"

namespace dragonet {

// Says where each node of one variant runs, and in which precision. The loop in variant_compiler.cpp owns it, and
// passes the relevant part to each step that may change it.
struct Decisions {
  std::vector<Assignment> placement;  // By method.
  quantize::PrecisionChoices precision;
};

}  // namespace dragonet
