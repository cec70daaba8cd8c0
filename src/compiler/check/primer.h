#pragma once

#include "compiler/assemble/target.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// A program that fills the accelerator's memory with numbers, as other programs on a device will have. A fresh
// emulator holds zeros, which hide any fault that reads what lay there. Empty if the accelerator refuses it.
Result<Bytes> make_primer(const Target& target, const BackendSettings& settings);

}  // namespace dragonet
