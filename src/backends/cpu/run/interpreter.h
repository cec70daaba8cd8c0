#pragma once

#include "backends/cpu/run/step.h"

namespace dragonet::cpu {

// Runs a partition whose shapes vary. Each step keeps its kernel until its shapes change, and results borrow buffers
// that only grow. So a run with the same shapes as the previous one allocates nothing.
class Interpreter final : public DynamicPartition {
 public:
  // `ops` has one operator for each step. All the arguments must outlive the interpreter.
  Interpreter(const PartitionData& data, std::span<const Op> ops, const Environment& environment,
              std::span<WeightCache> caches);

  Result<Views> run(Views inputs, const RunOptions& options) override;

 private:
  struct StepState {
    Types inputs;
    std::vector<int64_t> sizes;
    std::optional<PreparedStep> prepared;
  };
  struct Block {
    Buffer buffer;
    int users = 0;
  };

  Status run_step(size_t index, Profile* profile);
  Status prepare(size_t index, Views inputs, Views sizes);
  Result<int> borrow(int64_t bytes);

  const PartitionData& data_;
  std::span<const Op> ops_;
  const Environment& environment_;
  std::span<WeightCache> caches_;
  std::vector<StepState> steps_;
  std::vector<std::vector<SlotId>> last_used_;  // For each step, the slots that no later step uses.
  std::vector<Block> blocks_;
  Buffer scratch_;
  // `values_` and `block_of_` have one entry for each slot.
  std::vector<TensorView> values_;
  std::vector<int> block_of_;
  std::vector<TensorView> views_, results_;
};

}  // namespace dragonet::cpu
