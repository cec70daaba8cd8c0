#pragma once

#include "compiler/model.h"
#include "compiler/options.h"
#include "compiler/runner.h"
#include "compiler/target.h"

namespace dragonet {

// The bytes of a .dgn file with one variant for each target.
Result<Bytes> compile(Model model, std::span<const Target> targets, const CompileOptions& options, const Runner& runner,
                      const Progress& progress);

}  // namespace dragonet
