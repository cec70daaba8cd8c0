#include "input_guard.h"

#include <sys/stat.h>

namespace dragonet::runner {

InputGuard::InputGuard(const Arguments& arguments) {
  for (const std::string& path : arguments.positionals()) add(path);
  for (const char* option : {"--model_path", "--kernel-library", "--qnn-path"}) {
    for (const std::string& path : arguments.all(option)) add(path);
  }
}

void InputGuard::add(const std::string& input) {
  if (struct stat info{}; stat(input.c_str(), &info) == 0) files_.emplace(info.st_dev, info.st_ino);
}

Status InputGuard::expect_new(const std::string& output) const {
  struct stat info{};
  DGN_REQUIRE(stat(output.c_str(), &info) != 0 || !files_.contains({info.st_dev, info.st_ino}), "the output ", output,
              " would replace an input; choose another");
  return {};
}

}  // namespace dragonet::runner
