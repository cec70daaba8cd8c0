#include "commands.h"

#include <cstring>
#include <random>

#include "backends/cpu/isa/isa.h"
#include "backends/registry.h"
#include "base/record.h"
#include "format/file_copy.h"
#include "frame_files.h"
#include "input_list.h"
#include "runtime/signature.h"

namespace dragonet::runner {
namespace {

Result<std::shared_ptr<const Program>> load_from(const std::string& path, const LoadOptions& options) {
  DGN_LET(const Bytes bytes, copy_on_demand(path));
  DGN_TRY(bytes.slice(0, std::min<int64_t>(bytes.size(), 8)).fetch());
  DGN_REQUIRE(bytes.size() < 8 || std::memcmp(bytes.data() + 4, "ET", 2) != 0,
              "it is ExecuTorch's; convert it on the workstation with `dragonet compile`");
  DGN_LET(ProgramFile file, read_program(bytes));
  return Program::load(std::make_shared<ProgramFile>(std::move(file)), built_in_backends(), options);
}

}  // namespace

Result<Tensor> invent(const TensorType& type) {
  DGN_LET(Tensor tensor, Tensor::allocate(type));
  std::minstd_rand engine;
  std::normal_distribution<float> noise;
  for (int64_t i = 0; i < type.elements(); ++i) tensor.view().set(i, is_float(type.dtype) ? noise(engine) : 1);
  return tensor;
}

Result<BackendSettings> settings_of(const Arguments& arguments) {
  // ExecuTorch's flag takes -1 to mean no choice.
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

Report report_on(const Program& loaded, const std::string& target) {
  const Program& program = loaded.current();
  const bool emulated = program.emulated() && target == program.variant().target;
  Report report{{{"target", target}, {"emulated", emulated}}};
  Tree::Map skipped;
  for (const auto& [target, reason] : program.skipped()) {
    skipped.push_back({target, reason});
    report.text += cat("Skipped ", target, ": ", reason, "\n");
  }
  report.add("skipped", skipped);
  if (emulated) report.text += "This is Qualcomm's emulator, whose speed says nothing of a phone's.\n";
  return report;
}

std::string instruction_set() {
#if defined(DRAGONET_CPU)
  return std::string(cpu::supported_isas().front()->name);
#else
  return "no";
#endif
}

Result<Call> Call::of(const Program& program, const Arguments& arguments, bool may_invent) {
  Call call;
  if (arguments.has("--method")) {
    DGN_LET(call.method, program.find_method(arguments.text("--method")));
  }
  DGN_REQUIRE(!program.methods().empty(), "the program has no method");
  const schema::Method& method = program.methods()[call.method];
  const auto files = std::span(arguments.positionals()).subspan(1);
  const bool invents = may_invent && files.empty();
  if (!invents) DGN_TRY(check_count("input", method, method.inputs, files.size()));
  for (size_t i = 0; i < method.inputs.size(); ++i) {
    const schema::Port& port = method.inputs[i];
    DGN_LET(call.tensors.emplace_back(), invents ? invent(port.type) : read_input(files[i], port, program, arguments));
    call.inputs.push_back({call.tensors.back().view()});
  }
  call.is_made_up = invents && !call.inputs.empty();
  if (const std::string swap = describe_swap(files, method); !swap.empty()) warn(swap);
  return call;
}

void Call::describe(Report& report) const {
  report.add("made_up_inputs", is_made_up);
  if (is_made_up) report.text += "The inputs are made up: noise, and ones for integers.\n";
}

std::string target_of_last_run(Session& session) {
  const std::string reason = session.fallback_reason();
  if (reason.empty()) return session.running().variant().target;
  warn(cat("it ran on the CPU, as ", reason));
  return "cpu";
}

double quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const double place = share * static_cast<double>(values.size() - 1);
  const auto below = static_cast<size_t>(place);
  return std::lerp(values[below], values[std::min(below + 1, values.size() - 1)], place - static_cast<double>(below));
}

}  // namespace dragonet::runner
