#pragma once

#include <optional>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/run/schema.h"
#include "runtime/backend.h"
#include "runtime/custom_kernels.h"

namespace dragonet::cpu {

// Everything that preparing a step needs, apart from its types.
struct Environment {
  std::span<const Bytes> constants;
  BackendSettings settings;
  MemoryBudget memory;
};

// One operator, with the kernel that was chosen for its input types.
class PreparedStep {
 public:
  // `op` is the step's operator, or for a Sized the operator that it resolves to.
  static Result<PreparedStep> make(const Op& op, const StepData& data, Types inputs, std::span<const Slot> slots,
                                   const Environment& environment, WeightCache& cache);

  const Types& outputs() const { return outputs_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  int64_t constant_bytes() const { return constant_bytes_; }
  // Returns the view of the result that the kernel gets, which starts at `first_column` of the slot.
  TensorView result_in(const TensorView& slot) const;
  const RowKernel& row_kernel() const { return kernel_.rows; }
  const StepData& data() const { return *data_; }
  Status run(const KernelCall& call, Profile* profile) const;
  // Returns the step's profile event, with `bytes` left for the caller to fill in.
  Profile::Event describe() const;

 private:
  PreparedStep(Op op, const StepData& data) : op_(std::move(op)), data_(&data) {}
  Status run(const KernelCall& call) const;
  Status compute(const KernelCall& call) const;
  Status prepare_kernel(const Types& inputs, std::span<const Slot> slots, const Environment& environment,
                        WeightCache& cache);

  Op op_;
  const StepData* data_;
  double work_ = 0;
  int64_t scratch_bytes_ = 0, constant_bytes_ = 0;
  // Holds the result if it is some columns of a slot, and the kernel cannot write it there.
  Scratch<std::byte> staging_;
  Types outputs_;
  Kernel kernel_;  // If both this and `custom_` are empty, the reference kernel runs.
  std::optional<CustomKernel> custom_;
};

}  // namespace dragonet::cpu
