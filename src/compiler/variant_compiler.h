#pragma once

#include "compiler/assemble/options.h"
#include "compiler/assemble/target.h"
#include "compiler/graph/model.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// Compiles one variant, which is the model for one target and precision. It repeats the compile whenever a node has to
// change its precision or leave the accelerator. BackendCompiler::compile_for_file explains `stand_in`.
Result<schema::Variant> compile_variant(Model model, const Target& target, const CompileOptions& options,
                                        const Runner& runner, const Progress& progress, ConstantPool& pool,
                                        StandIn& stand_in);

}  // namespace dragonet
