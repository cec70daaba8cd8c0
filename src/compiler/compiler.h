#pragma once

#include "compiler/assemble/options.h"
#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"
#include "compiler/trial/runner.h"

namespace dragonet {

struct Compiled {
  Bytes file;  // A .dgn file with one variant for each target.
  // If some variant loads only on a device: the same program, as this machine can run it.
  std::optional<ProgramFile> stand_in;
};

Result<Compiled> compile(Model model, std::span<const Target> targets, const CompileOptions& options,
                         const Runner& runner, const Progress& progress);

}  // namespace dragonet
