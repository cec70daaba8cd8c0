// Attention with both products in fp16, and the softmax between them in fp32. See half_step.h.
#include <cmath>

#include "backends/cpu/kernels/half_step.h"
#include "ops/strided_attention.h"

namespace dragonet::cpu {
namespace {

class HalfAttention {
 public:
  HalfAttention(const KernelRequest& request, const ops::StridedAttention& op)
      : step_(request, scratch_bytes_),
        op_(op),
        results_(op.results()),
        isa_(&request.isa),
        q_(op.queries.shape),
        v_(op.values.shape),
        add_(request.isa.binary("add")),
        multiply_(request.isa.binary("mul")) {
    const int workers = request.threads.count();
    if (request.inputs.size() > 3) mask_ = broadcast_strides(request.inputs[3].shape, 4);
    for (size_t i = 0; i < rooms_.size(); ++i) rooms_[i] = step_.room_for(request, i, scratch_bytes_);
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
    for (size_t i = 0; i < in.size(); ++i) in[i] = step_.operand(call, i, rooms_[i]);
    const int64_t blocks = divide_up(q_[2], kRows);
    const int64_t cost = std::min(q_[2], kRows) * v_[2] * (q_[3] + v_[3]) / kMaxLanes;
    step_.threads().for_ranges(q_[0] * q_[1] * blocks, cost, [&](int64_t first, int64_t last, int worker) {
      int64_t packed = -1;
      for (int64_t task = first; task < last; ++task) {
        const int64_t head = task / blocks;
        const int64_t key_head = head / (q_[1] / v_[1]);
        if (std::exchange(packed, key_head) != key_head) {
          float* room = floats_.in(call, worker);
          pack(in[1], op_.keys, key_head, {room, q_[3], v_[2], 1, q_[3]}, room, keys_.in(call, worker));
          pack(in[2], op_.values, key_head, {room, v_[2], v_[3], v_[3], 1}, room, values_.in(call, worker));
        }
        run_block(call, in[0], head, task % blocks * kRows, worker);
      }
    });
    step_.judge_result(call);
  }

 private:
  static constexpr int64_t kRows = 50;
  // A larger score has steps of a 16th in fp16, which leave its weight under 35 dB. A mask's fills are added in fp32.
  static constexpr float kMostScore = 64, kLeastFill = 5000;

  // It goes by way of floats, whose packing is quick. `matrix` describes them in `room`.
  void pack(const uint16_t* in, const ops::StridedAttention::Heads& heads, int64_t head, const Matrix& matrix,
            float* room, uint16_t* panels) const {
    const int64_t count = matrix.depth * matrix.columns;
    const int64_t width = heads.shape[3];
    in += heads.row(head / v_[1], head % v_[1], 0);
    for (int64_t token = 0; token < v_[2]; ++token)
      step_.loops().widen(in + token * heads.strides[2], room + token * width, width);
    pack_panels(*isa_, matrix, room + count);
    step_.loops().narrow(room + count, panels, panel_floats(matrix.depth, matrix.columns));
  }

  void multiply(const KernelCall& call, const Gemm& product, uint16_t* out) const {
    HalfStep::watch(call, [&] { step_.loops().gemm({product, out}); });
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
      // An average of the values is within their range.
      if (step_.use().result) step_.loops().narrow(floats, call.outputs[0].as<uint16_t>() + at, width);
    }
  }

  int64_t visible(int64_t query) const { return op_.attention.causal ? std::min(query + 1, v_[2]) : v_[2]; }

  // Null if there is none, or if it is one row of zeros.
  const float* mask_of(const KernelCall& call, int64_t head) const {
    if (mask_.empty()) return nullptr;
    const float* mask = call.input(3) + head / q_[1] * mask_[0] + head % q_[1] * mask_[1];
    const auto is_zero = [](float fill) { return fill == 0; };
    return mask_[2] == 0 && mask_[3] == 1 && std::all_of(mask, mask + v_[2], is_zero) ? nullptr : mask;
  }

  // Turns one query's scores into weights, and returns the factor that would make their sum 1. The mask is added in
  // fp32, where its fills do not round the scores away.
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
    // Only `softmax` tells a row that is wholly hidden from one of NaN.
    if (std::isfinite(floats[0])) {
      const Exponentials seen = isa_->exponentiate(floats, count, scale);
      factor = 1 / seen.sum;
      const bool is_filled = mask != nullptr && seen.peak < -kLeastFill;
      if (std::fabs(seen.peak) > kMostScore && !is_filled) HalfStep::note(call, HalfStep::kCoarseScores);
    } else if (isa_->softmax(floats, floats, count, false) == -std::numeric_limits<float>::infinity()) {
      count = 0;
    }
    step_.loops().narrow(floats, scores, count);
    std::fill(scores + count, scores + v_[2], 0);
    return factor;
  }

  int64_t scratch_bytes_ = 0;
  HalfStep step_;
  ops::StridedAttention op_;
  ops::StridedAttention::Heads results_;
  const Isa* isa_;
  Shape q_, v_;
  Dims mask_;  // Its strides, if there is one.
  BinaryLoop add_, multiply_;
  std::array<Scratch<uint16_t>, 3> rooms_;
  Scratch<uint16_t> keys_, values_, scores_, sums_;
  Scratch<float> floats_;
};

}  // namespace

Result<Kernel> prepare_half_attention(const KernelRequest& request) {
  if (!request.half.computes || request.isa.halves == nullptr || !request.is_fp32()) return Kernel();
  if (const auto* strided = request.op.as<ops::StridedAttention>()) return HalfAttention(request, *strided).kernel();
  const auto* dense = request.op.as<ops::Attention>();
  if (dense == nullptr) return Kernel();
  const TypeList in = request.inputs;
  return HalfAttention(request, ops::StridedAttention::dense(*dense, in[0].shape, in[1].shape, in[2].shape)).kernel();
}

}  // namespace dragonet::cpu
