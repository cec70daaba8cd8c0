#pragma once

#include "compiler/assemble/options.h"
#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// Compiles one variant, going round again whenever a node has to change its precision or leave the accelerator.
// `stand_in` is as for BackendCompiler::compile_for_file.
Result<schema::Variant> compile_variant(Model model, const Target& target, const CompileOptions& options,
                                        const Runner& runner, const Progress& progress, ConstantPool& pool,
                                        StandIn& stand_in);

}  // namespace dragonet
