#pragma once

#include "runtime/program.h"

namespace dragonet {

// Runs a program's plans in one session's memory.
class Executor {
 public:
  // One plan's memory.
  struct Frame {
    const Program::Route* route = nullptr;
    Buffer arena;
    std::vector<TensorView> computed, step_inputs, step_outputs, results;
    // By step.
    std::vector<std::unique_ptr<DynamicPartition>> partitions;
    std::vector<std::vector<Buffer>> carried;  // What a branch or a loop gives, twice over for a loop.
    bool running = false;

    const schema::Plan& plan() const { return *route->plan; }
  };

  // The states are the session's, and outlive the executor.
  Status prepare(const Program& program, Views states);
  // The frame of the plan that takes these inputs.
  Result<Frame*> select(int method, Views inputs);
  // `outputs` has memory for each result of fixed shape, unless the method is internal. Steps write most of those in
  // place. The results may lie anywhere, and last until the next run.
  Result<Views> run(Frame& frame, Views inputs, Views outputs, const RunOptions& options);
  // Stores the states that the frame's last run computed: all, or if that fails, none.
  Status write_states(const Frame& frame, Views inputs, Views outputs) const;
  // Runs a plan's probe, and stores no state. A wrong result is kOutOfRange, as is a guard that objects.
  Status run_probe(size_t plan, const RunOptions& options);
  // After a run that failed with kOutOfRange: the state or the method's input that a backend blamed, or null.
  const Slot* slot_at_fault() const { return slot_at_fault_; }

 private:
  Frame* quickest_form(Frame& whole, Views inputs);
  SlotMemory memory(const Frame& frame, Views inputs, Views outputs) const;
  Status run_steps(Frame& frame, const SlotMemory& memory, const RunOptions& options);
  Status run_step(Frame& frame, size_t index, const SlotMemory& memory, const RunOptions& options);
  Status count_round();
  Result<Views> call(int method, Views inputs, const RunOptions& options);
  Result<Views> run_control(Frame& frame, size_t index, const RunOptions& options);

  const Program* program_ = nullptr;
  std::vector<Frame> frames_;
  Buffer workspace_;
  Views states_;
  const Slot* slot_at_fault_ = nullptr;
  int depth_ = 0;
  int64_t rounds_ = 0;  // Of this run's loops and branches.
};

}  // namespace dragonet
