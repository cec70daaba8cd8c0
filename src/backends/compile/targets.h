#pragma once

#include "backends/qnn/compile/compiler_options.h"
#include "compiler/assemble/options.h"
#include "compiler/assemble/target.h"
#include "compiler/trial/runner.h"

namespace dragonet {

// The options as the user gives them, in one record. The compiler is told only the general ones.
struct TargetOptions {
  CompileOptions general;
  qnn::CompilerOptions qnn;

  void fields(auto& field) {
    general.fields(field);
    qnn.fields(field);
  }
};

// "cpu", and each SoC, which names its NPU.
std::vector<std::string> target_names();
// Whether an NPU shares weights between graphs, and reads a cache in the tiles of base/pages.h.
bool has_decoder_features(std::string_view name);

// The backends for a target as a user names it. An empty precision is the target's default.
Result<Target> make_target(std::string_view name, std::string_view precision, const Runner& runner,
                           const TargetOptions& options = {});

}  // namespace dragonet
