// Attention with both matmuls in fp16, and the softmax between them in fp32. See half_step.h.
#include <cmath>

#include "backends/cpu/kernels/attention_tasks.h"
#include "backends/cpu/kernels/half_step.h"

namespace dragonet::cpu {
namespace {

class HalfAttention : AttentionTasks {
 public:
  HalfAttention(const KernelRequest& request, const ops::StridedAttention& op)
      : AttentionTasks(request, op),
        step_(request, scratch_bytes_),
        isa_(&request.isa),
        add_(request.isa.binary("add")),
        multiply_(request.isa.binary("mul")) {
    const int workers = request.threads.count();
    for (size_t i = 0; i < buffers_.size(); ++i) buffers_[i] = step_.buffer_for(request, i, scratch_bytes_);
    const int64_t key_numbers = panel_floats(q_[3], v_[2]);
    const int64_t value_numbers = panel_floats(v_[2], v_[3]);
    keys_ = Scratch<uint16_t>::reserve(scratch_bytes_, key_numbers, workers);
    values_ = Scratch<uint16_t>::reserve(scratch_bytes_, value_numbers, workers);
    floats_ = Scratch<float>::reserve(scratch_bytes_, 2 * std::max(key_numbers, value_numbers), workers);
    scores_ = Scratch<uint16_t>::reserve(scratch_bytes_, kRows * v_[2], workers);
    sums_ = Scratch<uint16_t>::reserve(scratch_bytes_, kRows * v_[3], workers);
  }

  Kernel kernel() const { return step_.kernel(*this, scratch_bytes_); }

  void operator()(const KernelCall& call) const {
    std::array<const uint16_t*, 3> in{};
    for (size_t i = 0; i < in.size(); ++i) in[i] = step_.operand(call, i, buffers_[i]);
    const auto pack_head = [&](int64_t key_head, int worker) {
      float* buffer = floats_.in(call, worker);
      pack(in[1], op_.keys, key_head, {buffer, q_[3], v_[2], 1, q_[3]}, buffer, keys_.in(call, worker));
      pack(in[2], op_.values, key_head, {buffer, v_[2], v_[3], v_[3], 1}, buffer, values_.in(call, worker));
    };
    for_each_block(step_.threads(), kRows, pack_head,
                   [&](int64_t head, int64_t query, int worker) { run_block(call, in[0], head, query, worker); });
    step_.check_underflow(call);
  }

 private:
  static constexpr int64_t kRows = 50;
  // Above kMostScore, fp16 values are 1/16 apart, which leaves a softmax weight with a signal-to-noise ratio under 35
  // dB. A peak below -kLeastFill comes from a mask's fill value, which is added in fp32, so it is no fault.
  static constexpr float kMostScore = 64, kLeastFill = 5000;

  // Packs one head into fp16 panels. It goes through fp32, which has a fast packing loop. `matrix` describes those
  // floats in `buffer`.
  void pack(const uint16_t* in, const ops::StridedAttention::Heads& heads, int64_t head, const Matrix& matrix,
            float* buffer, uint16_t* panels) const {
    const int64_t count = matrix.depth * matrix.columns;
    const int64_t width = heads.shape[3];
    in += heads.row(head / v_[1], head % v_[1], 0);
    for (int64_t token = 0; token < v_[2]; ++token)
      step_.loops().widen(in + token * heads.strides[2], buffer + token * width, width);
    pack_panels(*isa_, matrix, buffer + count);
    step_.loops().narrow(buffer + count, panels, panel_floats(matrix.depth, matrix.columns));
  }

  void multiply(const KernelCall& call, const Gemm& matmul, uint16_t* out) const {
    HalfStep::watch_overflow(call, [&] { step_.loops().gemm({matmul, out}); });
  }

  void run_block(const KernelCall& call, const uint16_t* queries, int64_t head, int64_t query, int worker) const {
    const int64_t rows = std::min(kRows, q_[2] - query);
    const int64_t length = v_[2];
    const int64_t width = v_[3];
    uint16_t* scores = scores_.in(call, worker);
    uint16_t* sums = sums_.in(call, worker);
    float* floats = floats_.in(call, worker);
    multiply(call,
             {.rows = rows,
              .columns = visible(query + rows - 1),
              .depth = q_[3],
              .a = queries + op_.queries.row(head / q_[1], head % q_[1], query),
              .a_stride = op_.queries.strides[2],
              .panels = keys_.in(call, worker),
              .out_stride = length},
             scores);
    const float* mask = mask_of(call, head);
    std::array<float, kRows> factors;
    for (int64_t i = 0; i < rows; ++i) factors[i] = weigh(call, mask, query + i, scores + i * length, floats);
    multiply(call,
             {.rows = rows,
              .columns = width,
              .depth = length,
              .a = scores,
              .a_stride = length,
              .panels = values_.in(call, worker),
              .out_stride = width},
             sums);
    for (int64_t i = 0; i < rows; ++i) {
      const int64_t at = results_.row(head / q_[1], head % q_[1], query + i);
      step_.loops().widen(sums + i * width, floats, width);
      multiply_({floats, &factors[i], 1, 0, step_.use().result ? floats : call.output() + at, width, {}});
      // A weighted average stays within the values' range, so this cannot overflow.
      if (step_.use().result) step_.loops().narrow(floats, call.outputs[0].as<uint16_t>() + at, width);
    }
  }

  // Turns one query's scores into unnormalized weights, and returns the factor that would make their sum 1. The mask is
  // added in fp32, where its large fill values do not round the scores away.
  float weigh(const KernelCall& call, const float* mask, int64_t query, uint16_t* scores, float* floats) const {
    int64_t count = visible(query);
    auto scale = static_cast<float>(op_.attention.scale);
    step_.loops().widen(scores, floats, count);
    if (mask != nullptr || !std::isfinite(floats[0])) {
      multiply_({floats, &scale, 1, 0, floats, count, {}});
      if (mask != nullptr) add_({floats, mask + query * mask_[2], 1, mask_[3], floats, count, {}});
      scale = 1;
    }
    float factor = 1;
    // Only `softmax` can tell a fully masked row from a row of NaN.
    if (std::isfinite(floats[0])) {
      const Exponentials seen = isa_->exponentiate(floats, count, scale);
      factor = 1 / seen.sum;
      const bool is_filled = mask != nullptr && seen.peak < -kLeastFill;
      if (std::fabs(seen.peak) > kMostScore && !is_filled) HalfStep::report(call, HalfStep::kCoarseScores);
    } else if (isa_->softmax(floats, floats, count, false) == -std::numeric_limits<float>::infinity()) {
      count = 0;
    }
    step_.loops().narrow(floats, scores, count);
    std::fill(scores + count, scores + v_[2], 0);
    return factor;
  }

  int64_t scratch_bytes_ = 0;
  HalfStep step_;
  const Isa* isa_;
  BinaryLoop add_, multiply_;
  std::array<Scratch<uint16_t>, 3> buffers_;
  Scratch<uint16_t> keys_, values_, scores_, sums_;
  Scratch<float> floats_;
};

}  // namespace

Result<Kernel> prepare_half_attention(const KernelRequest& request) {
  if (!request.half.computes || request.isa.half_loops == nullptr || !request.is_fp32()) return Kernel();
  const std::optional<ops::StridedAttention> op = as_strided_attention(request);
  return op ? HalfAttention(request, *op).kernel() : Kernel();
}

}  // namespace dragonet::cpu
