#pragma once

#include <memory>

#include "compiler/assemble/backend_compiler.h"

namespace dragonet {

// One variant to compile: the backends that serve a target at a precision.
struct Target {
  std::string name;
  Precision precision;
  std::shared_ptr<BackendCompiler> cpu;
  std::shared_ptr<BackendCompiler> accelerator;  // Null for the CPU alone.
  bool has_half = false;                         // Whether the accelerator computes in fp16.
  bool has_integers = true;

  // Returns whether the target's precision is fp32.
  bool is_single() const { return precision.activations == Activations::kFp32; }
  const BackendCompiler& first_choice() const { return accelerator ? *accelerator : *cpu; }
};

}  // namespace dragonet
