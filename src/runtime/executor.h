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
    // These two have an entry for each step.
    std::vector<std::unique_ptr<DynamicPartition>> partitions;
    // The results of a branch or a loop. A loop has two sets, which alternate.
    std::vector<std::vector<Buffer>> carried;
    bool running = false;

    const schema::Plan& plan() const { return *route->plan; }
  };

  // `states` belongs to the session, and outlives the executor.
  Status prepare(const Program& program, Views states);
  // Returns the frame of the plan that accepts these inputs.
  Result<Frame*> select(int method, Views inputs);
  // `outputs` has memory for each result of fixed shape, unless the method is internal. Steps write most of those
  // results in place. The returned views may point anywhere, and are valid until the next run.
  Result<Views> run(Frame& frame, Views inputs, Views outputs, const RunOptions& options);
  // Stores the states that the frame's last run computed. On failure, no state is changed.
  Status write_states(const Frame& frame, Views inputs, Views outputs) const;
  // Runs a plan's probe without storing any state. A wrong result or a failed guard gives kOutOfRange.
  Status run_probe(size_t plan, const RunOptions& options);
  // After a run that failed with kOutOfRange, returns the state or method input that the backend blamed, or null.
  const Slot* slot_at_fault() const { return slot_at_fault_; }

 private:
  Frame* fastest_form(Frame& whole, Views inputs);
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
  int64_t rounds_ = 0;  // Loop iterations and branches so far in this run.
};

}  // namespace dragonet
