// Attention a block of queries at a time, so that the scores stay in cache and are never stored whole.
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/kernel.h"
#include "ops/strided_attention.h"

namespace dragonet::cpu {
namespace {

constexpr int64_t kBlockRows = int64_t{8} * kTileRows;

class Attention {
 public:
  Attention(const KernelRequest& request, const ops::StridedAttention& op)
      : op_(op),
        results_(op.results()),
        isa_(&request.isa),
        threads_(request.threads),
        q_(op.queries.shape),
        v_(op.values.shape),
        scores_stride_(round_up(v_[2], kPanelWidth)),
        add_(request.isa.binary("add")),
        multiply_(request.isa.binary("mul")) {
    if (request.inputs.size() > 3) mask_ = broadcast_strides(request.inputs[3].shape, 4);
    keys_ = Scratch<float>::reserve(scratch_bytes_, panel_floats(q_[3], v_[2]), threads_.count());
    values_ = Scratch<float>::reserve(scratch_bytes_, panel_floats(v_[2], v_[3]), threads_.count());
    queries_ = Scratch<float>::reserve(scratch_bytes_, kBlockRows * q_[3], threads_.count());
    scores_ = Scratch<float>::reserve(scratch_bytes_, kBlockRows * scores_stride_, threads_.count());
  }

  int64_t scratch_bytes() const { return scratch_bytes_; }

  void operator()(const KernelCall& call) const {
    const int64_t blocks = divide_up(q_[2], kBlockRows);
    const int64_t cost = std::min(q_[2], kBlockRows) * v_[2] * (q_[3] + v_[3]) / kMaxLanes;
    threads_.for_ranges(q_[0] * q_[1] * blocks, cost, [&](int64_t first, int64_t last, int worker) {
      int64_t packed = -1;
      for (int64_t task = first; task < last; ++task) {
        const int64_t head = task / blocks;
        const int64_t key_head = head / (q_[1] / v_[1]);
        if (std::exchange(packed, key_head) != key_head) {
          prefetch(call.input(1), op_.keys, key_head, 0, v_[2]);
          prefetch(call.input(2), op_.values, key_head, 0, v_[2]);
          pack_panels(*isa_,
                      {call.input(1) + op_.keys.row(key_head / v_[1], key_head % v_[1], 0), q_[3], v_[2], 1,
                       op_.keys.strides[2]},
                      keys_.in(call, worker));
          pack_panels(*isa_,
                      {call.input(2) + op_.values.row(key_head / v_[1], key_head % v_[1], 0), v_[2], v_[3],
                       op_.values.strides[2], 1},
                      values_.in(call, worker));
        }
        run_block(call, head, task % blocks * kBlockRows, worker);
      }
    });
  }

 private:
  // A head's tokens may lie pages apart, where the processor does not foresee them. `head` counts through the batch.
  static void prefetch(const float* holder, const ops::StridedAttention::Heads& heads, int64_t head, int64_t first,
                       int64_t last) {
    constexpr int64_t kLineFloats = 16;
    const float* row = holder + heads.row(head / heads.shape[1], head % heads.shape[1], first);
    for (int64_t token = 0; token < last - first; ++token) {
      for (int64_t i = 0; i < heads.shape[3]; i += kLineFloats)
        __builtin_prefetch(row + token * heads.strides[2] + i, 0, 2);
    }
  }

  void run_block(const KernelCall& call, int64_t head, int64_t query, int worker) const {
    const int64_t rows = std::min(kBlockRows, q_[2] - query);
    const int64_t length = v_[2];
    prefetch(call.input(0), op_.queries, head, query, query + rows);
    float* scores = scores_.in(call, worker);
    // The queries and the results are far fewer than the scores, so the scale and softmax's division go there.
    float* queries = queries_.in(call, worker);
    const auto scale = static_cast<float>(op_.attention.scale);
    const float* given = call.input(0) + op_.queries.row(head / q_[1], head % q_[1], query);
    for (int64_t i = 0; i < rows; ++i)
      multiply_({given + i * op_.queries.strides[2], &scale, 1, 0, queries + i * q_[3], q_[3], {}});
    isa_->gemm({.rows = rows,
                .columns = visible(query + rows - 1),
                .depth = q_[3],
                .a = queries,
                .a_stride = q_[3],
                .panels = keys_.in(call, worker),
                .out = scores,
                .out_stride = scores_stride_});
    const float* mask = mask_of(call, head);
    std::array<float, kBlockRows> factors;
    for (int64_t i = 0; i < rows; ++i) factors[i] = weigh(mask, query + i, scores + i * scores_stride_);
    float* out = call.output() + results_.row(head / q_[1], head % q_[1], query);
    const int64_t stride = results_.strides[2];
    isa_->gemm({.rows = rows,
                .columns = v_[3],
                .depth = length,
                .a = scores,
                .a_stride = scores_stride_,
                .panels = values_.in(call, worker),
                .out = out,
                .out_stride = stride});
    for (int64_t i = 0; i < rows; ++i) multiply_({out + i * stride, &factors[i], 1, 0, out + i * stride, v_[3], {}});
  }

  int64_t visible(int64_t query) const { return op_.attention.causal ? std::min(query + 1, v_[2]) : v_[2]; }

  // Null if there is none, or if it is one row of zeros, as that of a text with no padding is.
  const float* mask_of(const KernelCall& call, int64_t head) const {
    if (mask_.empty()) return nullptr;
    const float* mask = call.input(3) + head / q_[1] * mask_[0] + head % q_[1] * mask_[1];
    const auto is_zero = [](float fill) { return fill == 0; };
    return mask_[2] == 0 && mask_[3] == 1 && std::all_of(mask, mask + v_[2], is_zero) ? nullptr : mask;
  }

  // Turns one query's scores into weights, and returns the factor that would make their sum 1.
  float weigh(const float* mask, int64_t query, float* scores) const {
    int64_t count = visible(query);
    if (mask != nullptr) add_({scores, mask + query * mask_[2], 1, mask_[3], scores, count, {}});
    float factor = 1;
    // Only `softmax` tells a row that is wholly hidden from one of NaN.
    if (count > 0 && std::isfinite(scores[0])) {
      factor = 1 / isa_->exponentiate(scores, count, 1).sum;
    } else if (isa_->softmax(scores, scores, count, false) == -std::numeric_limits<float>::infinity()) {
      count = 0;
    }
    std::fill(scores + count, scores + v_[2], 0.0F);
    return factor;
  }

  ops::StridedAttention op_;
  ops::StridedAttention::Heads results_;
  const Isa* isa_;
  Threads threads_;
  Shape q_, v_;
  int64_t scores_stride_;  // Each row starts a cache line.
  Dims mask_;              // Its strides, if there is one.
  BinaryLoop add_, multiply_;
  int64_t scratch_bytes_ = 0;
  Scratch<float> keys_, values_, queries_, scores_;
};

}  // namespace

Result<Kernel> prepare_attention(const KernelRequest& request) {
  const auto* dense = request.op.as<ops::Attention>();
  const auto* strided = request.op.as<ops::StridedAttention>();
  if ((dense == nullptr && strided == nullptr) || !request.is_fp32()) return Kernel();
  const TypeList in = request.inputs;
  const Attention kernel(request, dense != nullptr
                                      ? ops::StridedAttention::dense(*dense, in[0].shape, in[1].shape, in[2].shape)
                                      : *strided);
  return Kernel{kernel, kernel.scratch_bytes()};
}

}  // namespace dragonet::cpu
