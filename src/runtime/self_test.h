// The compiler checks a variant only on an emulator, so each device tests the variant before it runs the caller's
// inputs.
#pragma once

#include "runtime/program.h"

namespace dragonet {

// Runs the variant's probes as `settings.self_test` says, unless their result for this environment is cached.
Status self_test(const std::shared_ptr<const Program>& program, const BackendSettings& settings);

}  // namespace dragonet
