#pragma once

#include "backends/cpu/run/step.h"

namespace dragonet::cpu {

// A sequence of steps on images, each of which feeds only the next. They run together on one band of rows at a time, so
// that the intermediate results stay in a core's cache, and the threads synchronize only once.
class Chain {
 public:
  static constexpr size_t kMostSteps = 4;
  static constexpr size_t kMostInputs = 4;  // This limit does not apply to the first step.

  // `steps` must outlive the chain.
  static Result<Chain> make(std::span<const PreparedStep> steps, const TensorType& input, Threads threads);

  size_t size() const { return steps_.size(); }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  // `views` must have room for the first step's inputs.
  Status run(std::span<const Slot> slots, const SlotMemory& memory, TensorView* views, std::byte* scratch,
             Profile* profile) const;

 private:
  // A range of rows, counted through the whole batch.
  struct Rows {
    int64_t first = 0, last = 0;
  };
  // One step's geometry, and the memory for its result.
  struct Link {
    int64_t in_height = 0, out_height = 0, row_bytes = 0;
    int64_t scratch_at = 0;
    Scratch<std::byte> band;
  };
  struct Operands {
    std::array<TensorView, kMostInputs> inputs;
    TensorView output;
  };
  struct AllOperands : std::array<Operands, kMostSteps> {
    Views first_inputs;
  };
  // The rows that one worker's band of each step currently holds.
  using Held = std::array<Rows, kMostSteps>;

  Chain(std::span<const PreparedStep> steps, Threads threads) : steps_(steps), threads_(threads) {}
  std::array<int64_t, kMostSteps> band_heights(int64_t last_height) const;
  int64_t choose_band_height() const;
  Rows rows_under(size_t step, Rows rows) const;
  KernelCall call_of(size_t step, const AllOperands& operands, std::byte* scratch) const;
  void run_band(AllOperands operands, Rows rows, std::byte* scratch, int worker) const;
  void run_in_bands(const AllOperands& operands, std::byte* scratch) const;
  Profile::Event describe(const AllOperands& operands, std::byte* scratch) const;

  std::span<const PreparedStep> steps_;
  Threads threads_;
  std::array<Link, kMostSteps> links_;
  int64_t band_height_ = 0;  // The height of a band of the last result. If it is 0, each step runs whole.
  int64_t scratch_bytes_ = 0;
  Scratch<Held> held_;
};

}  // namespace dragonet::cpu
