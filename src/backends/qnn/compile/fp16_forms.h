// Where HTP's fp16 falls short of rounding the exact result, as measured on its emulator.
#pragma once

#include "compiler/assemble/backend_compiler.h"

namespace dragonet::qnn {

Fp16Form fp16_form(const Graph& graph, const Node& node);

}  // namespace dragonet::qnn
