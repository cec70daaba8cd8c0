#pragma once

#include "compiler/assemble/options.h"
#include "compiler/assemble/target.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// "cpu", and each SoC, which names its NPU.
std::vector<std::string> target_names();

// The backends for a target as a user names it. An empty precision is the target's default.
Result<Target> make_target(std::string_view name, std::string_view precision, const Runner& runner,
                           const CompileOptions& options = {});

}  // namespace dragonet
