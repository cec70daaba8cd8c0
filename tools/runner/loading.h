// Loads a program with the options that every command takes.
#pragma once

#include "arguments.h"
#include "runtime/program.h"

namespace dragonet::runner {

Result<BackendSettings> settings_of(const Arguments& arguments);
Result<std::shared_ptr<const Program>> load_program(const std::string& path, const Arguments& arguments);
Result<std::shared_ptr<const Program>> load_program(const std::string& path, const LoadOptions& options);
// Loads the program that the first positional argument names.
Result<std::shared_ptr<const Program>> load_program(const Arguments& arguments);

}  // namespace dragonet::runner
