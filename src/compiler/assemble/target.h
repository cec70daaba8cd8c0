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
  bool has_fp16 = false;                         // Whether the accelerator computes in fp16.
  bool has_integers = true;

  // Returns whether the target's precision is fp32.
  bool is_fp32() const { return precision.activations == Activations::kFp32; }
  const BackendCompiler& first_choice() const { return accelerator ? *accelerator : *cpu; }
};

}  // namespace dragonet
