// The emulator is not the hardware, so a variant proves itself on each device before it gets the caller's inputs.
#pragma once

#include "runtime/program.h"

namespace dragonet {

// Runs the variant's probes as `settings.self_test` says, unless the cache has their verdict for this environment.
Status self_test(const std::shared_ptr<const Program>& program, const BackendSettings& settings);

}  // namespace dragonet
