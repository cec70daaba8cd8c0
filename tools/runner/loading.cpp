#include "loading.h"

#include <cstring>

#include "backends/registry.h"
#include "base/record.h"
#include "format/file_copy.h"

namespace dragonet::runner {
namespace {

Result<std::shared_ptr<const Program>> load_from(const std::string& path, const LoadOptions& options) {
  DGN_LET(const Bytes bytes, copy_on_demand(path));
  DGN_TRY(bytes.slice(0, std::min<int64_t>(bytes.size(), 8)).fetch());
  DGN_REQUIRE(bytes.size() < 8 || std::memcmp(bytes.data() + 4, "ET", 2) != 0,
              "it is an ExecuTorch file; convert it on the workstation with `dragonet compile`");
  DGN_LET(ProgramFile file, read_program(bytes));
  return Program::load(std::make_shared<ProgramFile>(std::move(file)), built_in_backends(), options);
}

}  // namespace

Result<BackendSettings> settings_of(const Arguments& arguments) {
  // ExecuTorch's --cpu_threads takes -1 to mean the default.
  DGN_LET(const int64_t usual, arguments.integer("--cpu_threads", -1, -1));
  DGN_LET(const int64_t threads, arguments.integer("--threads", usual > 0 ? usual : available_cores()));
  DGN_REQUIRE(threads <= kMaxThreads, "--threads must be at most ", kMaxThreads);
  const auto kernels = arguments.all("--kernel-library");
  BackendSettings settings{
      .threads = static_cast<int>(threads),
      .qnn_path = arguments.text("--qnn-path"),
      .kernel_libraries = {kernels.begin(), kernels.end()},
      .cache_dir = arguments.has("--cache-dir") ? arguments.text("--cache-dir") : default_cache_dir()};
  DGN_LET(settings.max_memory, arguments.integer("--max-memory", 0));
  DGN_LET(settings.max_loop_rounds, arguments.integer("--max-loop-rounds", kDefaultMaxLoopRounds));
  if (arguments.has("--self-test")) {
    if (const Status status = from_tree(arguments.text("--self-test"), settings.self_test); !status.ok())
      return status.error().within("--self-test");
  }
  for (const std::string& option : arguments.all("--option")) {
    const size_t equals = option.find('=');
    DGN_REQUIRE(equals != std::string::npos, "--option takes a name and a value, such as performance=burst, not '",
                option, "'");
    const Status status = from_tree(Tree::Map{{option.substr(0, equals), option.substr(equals + 1)}}, settings.options);
    if (!status.ok()) return status.error().within("--option");
  }
  return settings;
}

Result<std::shared_ptr<const Program>> load_program(const Arguments& arguments) {
  DGN_REQUIRE(!arguments.positionals().empty(), "name a .dgn file");
  return load_program(arguments.positionals()[0], arguments);
}

Result<std::shared_ptr<const Program>> load_program(const std::string& path, const Arguments& arguments) {
  DGN_LET(const BackendSettings settings, settings_of(arguments));
  return load_program(path, {arguments.text("--target"), settings, arguments.text("--backend")});
}

Result<std::shared_ptr<const Program>> load_program(const std::string& path, const LoadOptions& options) {
  const auto program = load_from(path, options);
  return program.ok() ? program : program.error().within(cat("cannot load ", path));
}

}  // namespace dragonet::runner
