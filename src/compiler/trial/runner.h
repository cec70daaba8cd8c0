// Runs what the compiler has just assembled, on the same runtime that users will run it on.
#pragma once

#include <map>

#include "compiler/trial/helper_process.h"
#include "runtime/session.h"

namespace dragonet {

using Tensors = std::vector<Tensor>;

struct Runner {
  std::span<const Backend> backends;
  BackendSettings settings;
  HelperProcess helper;
  Bytes primer;  // If not empty, a file that the helper runs on zeros before any call; see check/primer.h.

  struct Call {
    int method;
    Tensors inputs;
    std::vector<int> states;  // The states whose values are returned after the outputs.
    bool continues = false;   // The call starts from the state that the previous call left, not the initial state.
    std::map<int, Tensor> presets;  // By state: a value to set before the call.
    // If not -1, the call only runs this plan's self-test probe, and returns one bool: whether it passed.
    int probe = -1;
  };

  // Pass this as `method` to load the file without running it.
  static constexpr int kLoadOnly = -1;

  // The two `_here` functions work in this process, and are only for files that use the CPU alone.
  Result<std::unique_ptr<Session>> load_here(const ProgramFile& file) const;
  Result<Tensors> run_here(const ProgramFile& file, int method, const Tensors& inputs) const;
  Result<Tensors> run_in_helper(const ProgramFile& file, int method, const Tensors& inputs,
                                double expected_seconds) const;
  // Loads the file once for all the calls.
  Result<std::vector<Tensors>> run_all_in_helper(const ProgramFile& file, std::span<const Call> calls,
                                                 double expected_seconds) const;
};

Result<Tensors> run_on(Session& session, int method, const Tensors& inputs);
Result<Tensors> run_on(Session& session, const Runner::Call& call);

// The helper's side of `run_in_helper` is the command kRunCommand, which serve_run() implements.
inline constexpr std::string_view kRunCommand = "run";
Result<Container> serve_run(const Container& request, std::span<const Backend> backends);

}  // namespace dragonet
