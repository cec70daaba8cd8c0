#pragma once

#include <memory>

#include "backends/qnn/api/socs.h"
#include "compiler/backend_compiler.h"
#include "compiler/runner.h"

namespace dragonet::qnn {

std::shared_ptr<BackendCompiler> make_htp_compiler(const Soc& soc, const Runner& runner);

// The path, source and version of the library that compiling and running would use, once it has started.
Result<Tree> probe_library(const Runner& runner);

}  // namespace dragonet::qnn
