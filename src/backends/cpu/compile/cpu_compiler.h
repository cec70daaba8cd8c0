#pragma once

#include <memory>

#include "compiler/assemble/backend_compiler.h"

namespace dragonet::cpu {

std::shared_ptr<BackendCompiler> make_compiler();

}  // namespace dragonet::cpu
