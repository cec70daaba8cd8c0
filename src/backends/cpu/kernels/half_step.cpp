#include "backends/cpu/kernels/half_step.h"

#include <atomic>
#include <cmath>
#include <cstring>

#include "base/half.h"
#include "ops/matmul.h"

namespace dragonet::cpu {
namespace {

// fp16 sums have an error of about 2^-22 however small they are. That is about 60 dB below a row with this peak.
constexpr float kLeastPeak = 0x1p-11F;
// After a ReLU, a row with fewer than kFewNumbers nonzero values may peak below kLeastPeak by chance. Such a row is
// held to this lower limit.
constexpr float kLeastSparsePeak = 0x1p-18F;
constexpr int64_t kFewNumbers = 4;

// Returns the length of the rows that are checked for underflow. Short rows are joined until they have 16 elements.
int64_t checked_length(const TensorType& type) { return round_up(16, type.shape.back()); }

// `Bits` holds an fp16 or an fp32 value, whose magnitudes compare as their bit patterns do. The scan of a row stops at
// the first value that is large enough, which is nearly always the row's first.
template <class Bits>
bool has_underflowing_row(const std::byte* numbers, int64_t first, int64_t last, int64_t length) {
  const auto bits_of = [](float x) -> uint32_t { return sizeof(Bits) == 2 ? to_half(x) : std::bit_cast<uint32_t>(x); };
  const uint32_t least = bits_of(kLeastPeak);
  for (int64_t row = first; row < last; row += length) {
    const int64_t end = std::min(row + length, last);
    uint32_t peak = 0;
    int64_t nonzero = 0;
    for (int64_t i = row; i < end && peak < least; ++i) {
      Bits number = 0;
      std::memcpy(&number, numbers + i * sizeof number, sizeof number);
      const uint32_t magnitude = number & (std::numeric_limits<Bits>::max() >> 1);
      peak = std::max(peak, magnitude);
      nonzero += static_cast<int>(magnitude != 0);
    }
    if (peak >= least || peak == 0) continue;
    if (peak < bits_of(kLeastSparsePeak) || nonzero >= std::min(kFewNumbers, end)) return true;
  }
  return false;
}

// Calls `body(first, last, length)` on ranges of elements that consist of whole rows of `checked_length`.
void for_checked_rows(Threads threads, const TensorType& type, int64_t cost, const auto& body) {
  const int64_t length = checked_length(type);
  threads.for_ranges(divide_up(type.elements(), length), cost, [&](int64_t first, int64_t last, int /*worker*/) {
    body(first * length, std::min(last * length, type.elements()), length);
  });
}

std::atomic<uint32_t>& faults_of(const KernelCall& call) {
  return *reinterpret_cast<std::atomic<uint32_t>*>(call.scratch);
}

}  // namespace

HalfStep::HalfStep(const KernelRequest& request, int64_t& scratch_bytes)
    : loops_(request.isa.half_loops), threads_(request.threads), use_(request.half) {
  Scratch<uint32_t>::reserve(scratch_bytes, 1);
}

Kernel HalfStep::kernel(std::function<void(const KernelCall&)> run, int64_t scratch_bytes) const {
  const auto afresh = [run = std::move(run)](const KernelCall& call) {
    faults_of(call).store(0, std::memory_order_relaxed);
    run(call);
  };
  return {.run = afresh, .scratch_bytes = scratch_bytes, .check_range = check_range};
}

void HalfStep::report(const KernelCall& call, Fault fault) {
  faults_of(call).fetch_or(fault, std::memory_order_relaxed);
}

Status HalfStep::check_range(const KernelCall& call) {
  const uint32_t faults = faults_of(call).load(std::memory_order_relaxed);
  if (faults == 0) return {};
  if ((faults & kOverflow) != 0) return fail(ErrorCode::kOutOfRange, "a value is beyond fp16, which ends at 65504");
  return fail(ErrorCode::kOutOfRange, (faults & kUnderflow) != 0 ? "a row is too close to zero for fp16"
                                                                 : "attention's scores are too large for fp16");
}

Scratch<uint16_t> HalfStep::buffer_for(const KernelRequest& request, size_t input, int64_t& scratch_bytes) const {
  return Scratch<uint16_t>::reserve(scratch_bytes, use_.reads(input) ? 0 : request.inputs[input].elements());
}

const uint16_t* HalfStep::operand(const KernelCall& call, size_t input, const Scratch<uint16_t>& buffer) const {
  const TensorView& given = call.inputs[input];
  if (use_.reads(input)) return given.as<uint16_t>();
  for_checked_rows(
      threads_, given.type, 4 + checked_length(given.type) / kMaxLanes,
      [&](int64_t first, int64_t last, int64_t length) {
        watch_overflow(call, [&] { loops_->narrow(call.input(input) + first, buffer.in(call) + first, last - first); });
        if (has_underflowing_row<uint32_t>(given.data, first, last, length)) report(call, kUnderflow);
      });
  return buffer.in(call);
}

void HalfStep::check_underflow(const KernelCall& call) const {
  const auto has_underflow = use_.result ? has_underflowing_row<uint16_t> : has_underflowing_row<uint32_t>;
  for_checked_rows(threads_, call.outputs[0].type, 4, [&](int64_t first, int64_t last, int64_t length) {
    if (has_underflow(call.outputs[0].data, first, last, length)) report(call, kUnderflow);
  });
}

HalfEpilogue::HalfEpilogue(const KernelRequest& request, const ops::Unary& activation, bool loop_takes_residual)
    : loops_(request.isa.half_loops), use_(request.half), epilogue_(activation, request.isa) {
  const auto fits = [](float bound) { return std::isinf(bound) || std::fabs(bound) <= kHalfMax; };
  is_in_loop_ = use_.result && activation.clamp() && fits(epilogue_.clamp().low) && fits(epilogue_.clamp().high) &&
                (request.inputs.size() <= ops::kResidual || (loop_takes_residual && use_.reads(ops::kResidual)));
}

void HalfEpilogue::finish(const KernelCall& call, int64_t at, int64_t count, const float* bias) const {
  constexpr int64_t kPiece = 2048;
  std::array<float, kPiece> piece;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  const int64_t most = use_.result ? kPiece : count;
  for (int64_t done = 0; done < count; done += most) {
    HalfFinish row{.in = sums(call, at + done),
                   .bias = bias + done,
                   .out = use_.result ? piece.data() : call.output() + at,
                   .count = std::min(most, count - done),
                   .clamp = epilogue_.clamp()};
    if (call.inputs.size() > ops::kResidual && use_.reads(ops::kResidual)) {
      row.half_residual = call.inputs[ops::kResidual].as<uint16_t>() + at + done;
    } else if (call.inputs.size() > ops::kResidual) {
      row.residual = call.input(ops::kResidual) + at + done;
    }
    loops_->finish(row);
    epilogue_.finish(row.out, 1, row.count, row.count);
    if (use_.result) HalfStep::watch_overflow(call, [&] { loops_->narrow(row.out, sums(call, at + done), row.count); });
  }
}

void HalfEpilogue::check_underflow(const HalfStep& step, const KernelCall& call) {
  // The first 32 channels are a sample of the bias. The check is skipped if over half of them are large.
  const std::span bias(call.input(ops::kBias), std::min<int64_t>(call.inputs[ops::kBias].type.elements(), 32));
  if (2 * std::ranges::count_if(bias, [](float x) { return std::fabs(x) >= kLeastPeak; }) <= std::ssize(bias))
    step.check_underflow(call);
}

}  // namespace dragonet::cpu
