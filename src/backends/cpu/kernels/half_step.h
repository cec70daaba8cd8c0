// Helpers for the fp16 kernels. A tensor between two such kernels is kept in fp16, in the first half of its fp32 slot.
//
// No values are rescaled. A step whose values overflow, or come too close to zero, fails with kOutOfRange, and the
// session then repeats the call in fp32. Whether a step fails depends only on the values, not on the number of threads.
#pragma once

#include <cfenv>

#include "backends/cpu/kernels/kernel.h"

namespace dragonet::cpu {

// Converts an fp16 step's inputs, and detects values that fp16 cannot hold.
class HalfStep {
 public:
  // The fault flags take the start of the scratch memory, so `scratch_bytes` must be 0.
  HalfStep(const KernelRequest& request, int64_t& scratch_bytes);

  const HalfLoops& loops() const { return *loops_; }
  Threads threads() const { return threads_; }
  const HalfUse& use() const { return use_; }
  Kernel kernel(std::function<void(const KernelCall&)> run, int64_t scratch_bytes) const;

  // Runs `body`, and reports any overflow in it. The processor's flag costs nothing, and catches even an overflow that
  // a later ReLU would hide.
  static void watch_overflow(const KernelCall& call, const auto& body) {
    if (std::fetestexcept(FE_OVERFLOW) != 0) std::feclearexcept(FE_OVERFLOW);
    body();
    if (std::fetestexcept(FE_OVERFLOW) != 0) report(call, kOverflow);
  }

  // Reserves scratch memory for an input's fp16 copy, unless the input is already fp16.
  Scratch<uint16_t> buffer_for(const KernelRequest& request, size_t input, int64_t& scratch_bytes) const;
  // Returns an input in fp16, and converts it into `buffer` if it is not.
  const uint16_t* operand(const KernelCall& call, size_t input, const Scratch<uint16_t>& buffer) const;
  // Fails the step if a row of its result is so close to zero that it has lost precision.
  void check_underflow(const KernelCall& call) const;

  enum Fault : uint32_t { kOverflow = 1, kUnderflow = 2, kCoarseScores = 4 };
  // Records a fault, which fails the step once it has run.
  static void report(const KernelCall& call, Fault fault);

 private:
  static Status check_range(const KernelCall& call);

  const HalfLoops* loops_;
  Threads threads_;
  HalfUse use_;
};

// Applies a layer's bias, residual and activation. The inner loop does so if the residual and the result are fp16, and
// the activation is a clamp. Otherwise the loop leaves its fp16 sums in the result's memory, and `finish` completes
// them in fp32.
class HalfEpilogue {
 public:
  HalfEpilogue(const KernelRequest& request, const ops::Unary& activation, bool loop_takes_residual);

  bool is_in_loop() const { return is_in_loop_; }
  Clamp loop_clamp() const { return is_in_loop_ ? epilogue_.clamp() : Clamp(); }
  // Returns where the inner loop writes the run of results that starts at element `at`.
  uint16_t* sums(const KernelCall& call, int64_t at) const { return call.outputs[0].as<uint16_t>() + at * spread(); }
  // Returns the size of a result's element in fp16 units.
  int64_t spread() const { return use_.result ? 1 : 2; }
  // Completes one such run. Call it only if is_in_loop() is false.
  void finish(const KernelCall& call, int64_t at, int64_t count, const float* bias) const;
  // Calls HalfStep::check_underflow, unless the bias is so large that its rounding error exceeds what underflow loses.
  static void check_underflow(const HalfStep& step, const KernelCall& call);

 private:
  const HalfLoops* loops_;
  HalfUse use_;
  Epilogue epilogue_;
  bool is_in_loop_;
};

// Returns whether the fp16 depthwise loop supports this window.
bool has_half_depthwise(const ops::Window& window, const Shape& kernel);
// Returns whether the operator only moves whole rows of its one input, so that it can pass on a tensor in fp16.
bool forwards_fp16(const Op& op);

}  // namespace dragonet::cpu
