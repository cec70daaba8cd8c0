#pragma once

#include <optional>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/run/schema.h"
#include "runtime/backend.h"
#include "runtime/custom_kernels.h"

namespace dragonet::cpu {

// What preparing a step needs besides its types.
struct Environment {
  std::span<const Bytes> constants;
  BackendSettings settings;
  MemoryBudget memory;
};

// One operator with a kernel for given input types.
class PreparedStep {
 public:
  // `op` is the step's own, or what a Sized resolves to.
  static Result<PreparedStep> make(const Op& op, const StepData& data, Types inputs, std::span<const Slot> slots,
                                   const Environment& environment, WeightCache& cache);

  const Types& outputs() const { return outputs_; }
  int64_t scratch_bytes() const { return scratch_bytes_; }
  int64_t constant_bytes() const { return constant_bytes_; }
  // The result within its slot, as the kernel is shown it.
  TensorView result_in(const TensorView& slot) const;
  const RowKernel& row_kernel() const { return kernel_.rows; }
  const StepData& data() const { return *data_; }
  Status run(const KernelCall& call, Profile* profile) const;
  // Without the bytes.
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
  Scratch<std::byte> apart_;  // Holds some columns of a slot, if the kernel cannot write them in their place.
  Types outputs_;
  Kernel kernel_;  // With neither this nor `custom_`, the reference kernel runs.
  std::optional<CustomKernel> custom_;
};

}  // namespace dragonet::cpu
