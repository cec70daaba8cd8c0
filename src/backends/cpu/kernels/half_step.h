// What the kernels in fp16 share. A tensor between two of them is kept in fp16, in the first half of its fp32 slot.
//
// Nothing is scaled. A step whose numbers overflow, or come too close to zero, fails with kOutOfRange, and the session
// then runs the call again in fp32. Whether it does so depends on the numbers alone, and not on the threads.
#pragma once

#include <cfenv>

#include "backends/cpu/kernels/kernel.h"

namespace dragonet::cpu {

class HalfStep {
 public:
  // It takes the start of the scratch memory, so `scratch_bytes` must be 0.
  HalfStep(const KernelRequest& request, int64_t& scratch_bytes);

  const HalfLoops& loops() const { return *loops_; }
  Threads threads() const { return threads_; }
  const HalfUse& use() const { return use_; }
  Kernel kernel(std::function<void(const KernelCall&)> run, int64_t scratch_bytes) const;

  // The processor notes an overflow at no cost, even one that a later ReLU would hide.
  static void watch(const KernelCall& call, const auto& body) {
    if (std::fetestexcept(FE_OVERFLOW) != 0) std::feclearexcept(FE_OVERFLOW);
    body();
    if (std::fetestexcept(FE_OVERFLOW) != 0) note(call, kOverflow);
  }

  // Room for an input in fp16, unless it comes so.
  Scratch<uint16_t> room_for(const KernelRequest& request, size_t input, int64_t& scratch_bytes) const;
  // The input in fp16.
  const uint16_t* operand(const KernelCall& call, size_t input, const Scratch<uint16_t>& room) const;
  // Fails the step if a row of its result has lost its digits near zero.
  void judge_result(const KernelCall& call) const;

  enum Trouble : uint32_t { kOverflow = 1, kFaintness = 2, kCoarseScores = 4 };
  // Fails the step.
  static void note(const KernelCall& call, Trouble trouble);

 private:
  static Status verdict(const KernelCall& call);

  const HalfLoops* loops_;
  Threads threads_;
  HalfUse use_;
};

// A layer's bias, residual and activation. The inner loop applies them if the residual and the result are in fp16, and
// the activation is a clamp. Otherwise it leaves its sums in the result's place, and they are finished in fp32.
class HalfEpilogue {
 public:
  HalfEpilogue(const KernelRequest& request, const ops::Unary& activation, bool loop_takes_residual);

  bool is_in_loop() const { return is_in_loop_; }
  Clamp loop_clamp() const { return is_in_loop_ ? epilogue_.clamp() : Clamp(); }
  // Where the inner loop puts the run of results that starts at this element.
  uint16_t* sums(const KernelCall& call, int64_t at) const { return call.outputs[0].as<uint16_t>() + at * spread(); }
  int64_t spread() const { return use_.result ? 1 : 2; }
  // For such a run, unless is_in_loop().
  void finish(const KernelCall& call, int64_t at, int64_t count, const float* bias) const;
  // As HalfStep::judge_result, unless the bias is so large that its own rounding exceeds what is lost near zero.
  static void judge_result(const HalfStep& step, const KernelCall& call);

 private:
  const HalfLoops* loops_;
  HalfUse use_;
  Epilogue epilogue_;
  bool is_in_loop_;
};

// Whether a convolution on these operands has a kernel in fp16 that is quicker than those in fp32.
bool gains_in_half(const Op& conv, TypeList inputs, TypeList outputs, const Isa& isa);
bool has_half_depthwise(const ops::Window& window, const Shape& kernel);
// Whether the operator only moves whole rows of its one input, so that it can pass a tensor on in fp16.
bool passes_halves_on(const Op& op);

}  // namespace dragonet::cpu
