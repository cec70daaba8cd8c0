// dragonet-helper: runs one command for the compiler, in a process that Qualcomm's library may crash.
#include <cstdio>
#include <cstdlib>
#include <string_view>

#include "backends/qnn/compile/helper_commands.h"
#include "backends/qnn/compile/imported.h"
#include "backends/registry.h"
#include "compiler/trial/runner.h"

namespace {

using namespace dragonet;

HelperCommand find_command(std::string_view name) {
  if (name == kRunCommand) return [](const Container& request) { return serve_run(request, built_in_backends()); };
  if (name == qnn::kProbeCommand) return qnn::serve_probe;
  if (name == qnn::kValidateCommand) return qnn::serve_validate;
  if (name == qnn::kCompileCommand) return qnn::serve_compile;
  if (name == qnn::kDlcCommand) return qnn::serve_dlc;
  if (name == qnn::kDescribeCommand) return qnn::serve_describe;
  if (name == qnn::kComposeCommand) return qnn::serve_compose;
  if (name == qnn::kTryCommand) return qnn::serve_try;
  return nullptr;
}

}  // namespace

int main(int argc, char** argv) {
  const HelperCommand command = argc == 2 ? find_command(argv[1]) : nullptr;
  if (command == nullptr) {
    std::fputs("dragonet-helper is started by Dragonet's compiler. Try `dragonet --help`.\n", stderr);
    return 2;
  }
  const int status = serve_helper_command(command);
  // The reply is written, and the exit handlers of Qualcomm's library could only turn it into a failure.
  std::fflush(nullptr);
  std::_Exit(status);
}
