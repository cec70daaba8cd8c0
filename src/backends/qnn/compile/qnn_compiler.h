#pragma once

#include <memory>

#include "backends/qnn/api/graph_spec.h"
#include "backends/qnn/api/socs.h"
#include "backends/qnn/compile/compiler_options.h"
#include "compiler/assemble/backend_compiler.h"
#include "compiler/trial/runner.h"

namespace dragonet::qnn {

// With `is_hurried`, the compiler counts a phone's cycles only if it tunes or `counts_cycles` is set.
std::shared_ptr<BackendCompiler> make_htp_compiler(const Soc& soc, const Runner& runner, const CompilerOptions& options,
                                                   bool is_hurried);
std::shared_ptr<BackendCompiler> make_gpu_compiler(const Soc& soc, GpuPrecision precision, const Runner& runner,
                                                   const CompilerOptions& options);

// Starts the library that compiling and running would use, and returns its path, source and version.
Result<Tree> probe_library(const Runner& runner);

// Writes each of a variant's operator lists into `folder` as a DLC file, and returns the files' names.
Result<std::vector<std::string>> write_dlcs(const schema::Variant& variant, std::span<const Bytes> constants,
                                            const std::string& folder, const Runner& runner);

}  // namespace dragonet::qnn
