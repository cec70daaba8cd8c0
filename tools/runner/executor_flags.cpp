// Without a command, dragonet-run takes the flags of ExecuTorch's qnn_executor_runner and executor_runner, so that
// scripts written for those keep working.
#include <unistd.h>

#include <filesystem>

#include "array_files.h"
#include "base/file.h"
#include "calls.h"
#include "commands.h"
#include "input_guard.h"
#include "input_list.h"
#include "measure/timing.h"
#include "runtime/signature.h"

namespace dragonet::runner {
namespace {

constexpr const char* kDefaultList = "input_list.txt";

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

Result<int> chosen_method(const Program& program, const Arguments& arguments) {
  if (!arguments.text("--method_name").empty()) return program.find_method(arguments.text("--method_name"));
  DGN_LET(const int64_t index, arguments.integer("--method_index", 0, 0));
  const auto count = std::ssize(program.methods());
  DGN_REQUIRE(index < count, "--method_index must be below ", count, ", the number of methods");
  return static_cast<int>(index);
}

// Reads an input list. A file that is not in the working folder is looked for beside the list.
Result<std::vector<FileList>> read_list(const std::string& path, const schema::Method& method) {
  DGN_LET(const Bytes text, read_file(path));
  DGN_LET(InputList list, parse_input_list({reinterpret_cast<const char*>(text.data()), text.span().size()}, method));
  if (!list.warning.empty()) warn(list.warning);
  for (FileList& files : list.calls) {
    for (std::string& file : files) {
      const std::string beside = path.substr(0, path.rfind('/') + 1) + file;
      if (!exists(file) && exists(beside)) file = beside;
    }
  }
  return std::move(list.calls);
}

// Returns each call's input files, or no calls if the flags name no input.
Result<std::vector<FileList>> listed_calls(const Arguments& arguments, const schema::Method& method,
                                           InputGuard& guard) {
  if (const FileList files = split(arguments.text("--inputs"), ","); !files.empty()) {
    DGN_TRY(check_count("input", method, method.inputs, files.size()));
    if (const std::string swap = describe_swap(files, method); !swap.empty()) warn(swap);
    return std::vector<FileList>{files};
  }
  if (!arguments.has("--input_list_path") && !exists(kDefaultList)) return std::vector<FileList>();
  const std::string path = arguments.has("--input_list_path") ? arguments.text("--input_list_path") : kDefaultList;
  guard.add(path);
  auto calls = read_list(path, method);
  if (!calls.ok()) return calls.error().within(cat("cannot read ", path));
  return calls;
}

// Reads a call's inputs. Without files every element is 1, as in ExecuTorch.
Result<Call> read_listed_call(const Program& program, int method, const FileList& files, bool in_shared_memory) {
  Call call{method};
  for (const schema::Port& port : program.methods()[method].inputs) {
    DGN_LET(Tensor tensor, files.empty() ? Tensor::allocate(port.type) : read_array(files[call.inputs.size()], port));
    for (int64_t i = 0; files.empty() && i < port.type.elements(); ++i) tensor.view().set(i, 1);
    if (in_shared_memory) {
      DGN_LET(const Buffer shared, program.allocate(tensor.bytes.size()));
      std::ranges::copy(tensor.bytes.span(), shared.data());
      tensor.bytes = shared.bytes();
    }
    call.add(tensor);
  }
  return call;
}

// ExecuTorch's output numbers also count the outputs that are constants. This appends each tensor's number to
// `numbers`, starting from `place`, and returns the next unused number.
size_t number_outputs(const Tree* nest, size_t place, std::vector<size_t>& numbers) {
  if (nest == nullptr) return place;
  if (const Tree* items = nest->find("items"); items != nullptr && items->as<Tree::List>() != nullptr) {
    for (const Tree& item : *items->as<Tree::List>()) place = number_outputs(&item, place, numbers);
    return place;
  }
  if (nest->find("value") == nullptr) numbers.push_back(place);
  return place + 1;
}

Status expect_new_outputs(const InputGuard& guard, size_t calls, size_t outputs, const auto& paths_of) {
  for (size_t i = 0; i < calls * outputs; ++i) {
    for (const std::string& path : paths_of(i / outputs, i % outputs)) DGN_TRY(guard.expect_new(path));
  }
  return {};
}

}  // namespace

Result<Report> run_as_executorch(const Arguments& arguments) {
  DGN_REQUIRE(arguments.positionals().empty(), "'", arguments.positionals()[0], "' follows no flag; see --help");
  DGN_REQUIRE(arguments.has("--model_path"), "give a command first, or else --model_path; see --help");
  DGN_LET(const int64_t warm_ups, arguments.integer("--warm_up", 0, 0));
  DGN_LET(const int64_t runs, arguments.integer(arguments.has("--iteration") ? "--iteration" : "--num_executions", 1));
  const std::string shares = arguments.text("--shared_buffer");
  DGN_LET(const auto program, load_program(arguments.text("--model_path"), arguments));
  DGN_LET(const int method, chosen_method(*program, arguments));
  const schema::Method& signature = program->methods()[method];
  InputGuard guard(arguments);
  DGN_LET(std::vector<FileList> calls, listed_calls(arguments, signature, guard));
  for (const FileList& files : calls) {
    for (const std::string& file : files) guard.add(file);
  }
  const bool is_made_up = calls.empty() && !signature.inputs.empty();
  if (is_made_up) warn("no input is named, so each is made up of ones; give --inputs or --input_list_path");
  const bool has_folder = arguments.has("--output_folder_path");
  const bool writes = has_folder || (!calls.empty() && !arguments.has("--output_file"));
  const std::string folder = has_folder ? arguments.text("--output_folder_path") : "outputs";
  calls.resize(std::max<size_t>(calls.size(), 1));
  std::vector<size_t> numbers;
  number_outputs(signature.structure.find("outputs"), 0, numbers);
  const auto paths_of = [&](size_t call, size_t output) {
    const size_t number = output < numbers.size() ? numbers[output] : output;
    FileList paths;
    if (writes) paths.push_back(cat(folder, "/output_", call, "_", number, ".raw"));
    if (arguments.has("--output_file")) paths.push_back(cat(arguments.text("--output_file"), "-", number, ".bin"));
    return paths;
  };
  DGN_TRY(expect_new_outputs(guard, calls.size(), signature.outputs.size(), paths_of));
  std::error_code failure;
  if (writes) std::filesystem::create_directories(folder, failure);
  if (failure) return fail(ErrorCode::kIo, "cannot make the folder ", folder, ": ", failure.message());

  DGN_LET(const auto session, Session::create(program));
  std::string target;
  double seconds = 0;
  for (size_t index = 0; index < calls.size(); ++index) {
    DGN_LET(const Call call, read_listed_call(*program, method, calls[index], shares == "true" || shares == "1"));
    for (int64_t i = 0; i < warm_ups; ++i) DGN_TRY(session->run(method, call.inputs));
    std::vector<Tensor> outputs;
    const measure::Stopwatch watch;
    for (int64_t i = 0; i < runs; ++i) {
      DGN_LET(outputs, session->run(method, call.inputs));
    }
    seconds += watch.seconds() / static_cast<double>(runs) / static_cast<double>(calls.size());
    target = target_of_last_run(*session);
    for (size_t i = 0; i < outputs.size(); ++i) {
      const auto bytes = outputs[i].bytes.span().first(outputs[i].type.bytes());
      for (const std::string& path : paths_of(index, i)) DGN_TRY(write_bytes(path, bytes));
    }
  }
  Report report = report_on(*program, target);
  report.add("made_up_inputs", is_made_up);
  if (arguments.has("--etdump_path")) report.text += "There is no ETDump; `dragonet-run profile` takes its place.\n";
  report.add("calls", std::ssize(calls));
  report.add("seconds", seconds);
  report.text += cat("Ran on ", target, " in ", fixed(seconds * 1000, 3), " ms on average\n");
  if (writes)
    report.text +=
        cat("Wrote the outputs of ", calls.size(), calls.size() == 1 ? " call" : " calls", " to ", folder, "\n");
  return report;
}

}  // namespace dragonet::runner
