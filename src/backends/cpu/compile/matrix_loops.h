#pragma once

#include "compiler/assemble/matrix_loops.h"

namespace dragonet::cpu {

// Returns the compiler's matrix routines, built on the inner loops of this processor's fastest instruction set.
const MatrixLoops& fastest_matrix_loops();

}  // namespace dragonet::cpu
