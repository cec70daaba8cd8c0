#pragma once

#include <memory>

#include "compiler/backend_compiler.h"

namespace dragonet {

// One variant to compile: the backends that serve a target at a precision.
struct Target {
  std::string name, precision;
  std::shared_ptr<BackendCompiler> cpu;
  std::shared_ptr<BackendCompiler> accelerator;  // Null for the CPU alone.
};

}  // namespace dragonet
