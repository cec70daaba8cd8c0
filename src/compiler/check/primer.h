// The primer is a small program that runs before a check, and fills the accelerator's memory with numbers, as other
// programs on a device will have. A fresh emulator's memory holds zeros, which would hide a fault that reads
// uninitialized memory.
#pragma once

#include "compiler/assemble/target.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// Returns the primer's file, or empty bytes if the accelerator refuses it.
Result<Bytes> make_primer(const Target& target, const BackendSettings& settings);

}  // namespace dragonet
