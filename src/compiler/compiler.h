// The compiler's entry point. It turns a Model from a front end into a .dgn file.
#pragma once

#include "compiler/assemble/options.h"
#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"
#include "compiler/trial/runner.h"

namespace dragonet {

struct Compiled {
  Bytes file;  // A .dgn file with one variant for each target.
  // Set if some variant loads only on a device. It is the same program, in a form that this machine can run.
  std::optional<ProgramFile> stand_in;
};

Result<Compiled> compile(Model model, std::span<const Target> targets, const CompileOptions& options,
                         const Runner& runner, const Progress& progress);

}  // namespace dragonet
