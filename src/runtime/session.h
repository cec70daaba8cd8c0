#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "runtime/executor.h"

namespace dragonet {

// A caller's tensor: dense unless it has strides, which count elements.
struct Input {
  TensorView view;
  std::optional<Dims> strides;
};

// Where a run's results go.
class Outputs {
 public:
  virtual ~Outputs() = default;

  // Returns memory for one result, which must not overlap another result or an input. It is called once for each
  // result: before the run if the shape is fixed, and otherwise after.
  virtual Result<std::byte*> place(size_t index, const TensorType& type) = 0;
};

// The memory and state for running a program. Calls from several threads are serialized. A child that is forked during
// a run sees the state from before that run or after it, never a mixture.
class Session {
 public:
  static Result<std::unique_ptr<Session>> create(std::shared_ptr<const Program> program);

  const Program& program() const { return *program_; }
  // Returns the program that this session runs: `program()`, or its replacement after a failover. Do not call it during
  // a run.
  const Program& running() const { return *running_; }
  // A run that fails leaves the state unchanged. If its values exceed the accelerator's range, it is rerun on the
  // file's CPU variant, or fails with kOutOfRange if there is none. If the accelerator itself fails, this run and all
  // later runs fail over to the next variant that loads.
  Status run(int method, std::span<const Input> inputs, Outputs& outputs, const RunOptions& options = {});
  // Runs into newly allocated tensors.
  Result<std::vector<Tensor>> run(int method, std::span<const Input> inputs, const RunOptions& options = {});
  // See Executor::run_probe.
  Status run_probe(size_t plan);
  // Restores the state that the model had when it was compiled.
  void reset();
  // The steps of the last run, if it was profiled.
  std::vector<Profile::Event> profile();
  // Why the last run fell back to the CPU variant. Empty if it did not.
  std::string fallback_reason();
  // Returns the states in the file's order. Nothing may run while they are read.
  Views states() const { return states_; }

 private:
  std::unique_lock<TurnMutex> take_turn();
  Status allocate_states();
  Status prepare(const Program& program, std::unique_ptr<Executor>& executor) const;
  Status run_variant(int method, std::span<const Input> inputs, Outputs& outputs, const RunOptions& options);
  Status make_dense(std::span<const Input> inputs);
  Status run_plan(Executor& executor, Executor::Frame& frame, Outputs& outputs, const RunOptions& options);
  Status fall_back(int method, const Error& cause, const Slot* at_fault, Outputs& outputs, const RunOptions& options);
  Result<Executor::Frame*> select_fallback(int method);

  TurnMutex mutex_;
  std::shared_ptr<const Program> program_;
  std::vector<Buffer> state_memory_;  // Each buffer is at the index of the first state that it holds.
  std::vector<TensorView> states_;
  // A run modifies the members below.
  const Program* running_ = nullptr;
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<Executor> fallback_;  // The CPU variant's executor, created when a run first needs it.
  std::string fallback_reason_;
  Profile profile_;
  std::vector<Buffer> staging_;  // Dense copies of strided inputs.
  std::vector<TensorView> inputs_, outputs_;
  std::vector<uint8_t> is_placed_;  // For each output, whether this run has already asked the caller for its memory.
};

}  // namespace dragonet
