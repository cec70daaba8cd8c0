#pragma once

#include "backends/qnn/compile/compiler_options.h"
#include "compiler/assemble/options.h"
#include "compiler/assemble/target.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// All the user's options in one record. The compiler's core sees only the general ones.
struct TargetOptions {
  CompileOptions general;
  qnn::CompilerOptions qnn;

  void fields(auto& field) {
    general.fields(field);
    qnn.fields(field);
  }
};

// Returns "cpu" and the name of each known SoC, which as a target means the SoC's NPU.
std::vector<std::string> target_names();
// Whether an NPU shares weights between graphs, and reads a cache in the tiles of base/pages.h.
bool has_decoder_features(std::string_view name);

// Creates the backends for a target as the user names it. An empty precision selects the target's default.
Result<Target> make_target(std::string_view name, std::string_view precision, const Runner& runner,
                           const TargetOptions& options = {});

}  // namespace dragonet
