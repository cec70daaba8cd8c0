#pragma once

#include <functional>

#include "compiler/checker.h"

namespace dragonet {

struct CompileOptions {
  bool fallback = true;
  CheckLevel check = CheckLevel::kQuick;
  // Modules, by exact name, that the user wants in fp32 and so on the CPU.
  std::vector<std::string> fp32_modules;
  // Operators that an earlier compile of the model left on the CPU, and that are to stay there.
  std::vector<schema::Placement> on_cpu;

  void fields(auto& field) {
    field("fallback", fallback);
    field("check", check);
    field("fp32_modules", fp32_modules);
    field("on_cpu", on_cpu);
  }
};

// Told what the compiler starts on. An error from it cancels the compile.
using Progress = std::function<Status(const std::string& stage)>;

// The bytes of a .dgn file with one variant for each target.
Result<Bytes> compile(Model model, std::span<const Target> targets, const CompileOptions& options, const Runner& runner,
                      const Progress& progress);

}  // namespace dragonet
