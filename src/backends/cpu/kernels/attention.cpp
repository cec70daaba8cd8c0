// Attention in fp32. It takes a block of queries at a time, so that the scores stay in the cache and are never stored
// whole.
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/attention_tasks.h"

namespace dragonet::cpu {
namespace {

constexpr int64_t kBlockRows = int64_t{8} * kTileRows;

class Attention : AttentionTasks {
 public:
  Attention(const KernelRequest& request, const ops::StridedAttention& op)
      : AttentionTasks(request, op),
        isa_(&request.isa),
        threads_(request.threads),
        scores_stride_(round_up(v_[2], kPanelWidth)),
        add_(request.isa.binary("add")),
        multiply_(request.isa.binary("mul")) {
    keys_ = Scratch<float>::reserve(scratch_bytes_, panel_floats(q_[3], v_[2]), threads_.count());
    values_ = Scratch<float>::reserve(scratch_bytes_, panel_floats(v_[2], v_[3]), threads_.count());
    queries_ = Scratch<float>::reserve(scratch_bytes_, kBlockRows * q_[3], threads_.count());
    scores_ = Scratch<float>::reserve(scratch_bytes_, kBlockRows * scores_stride_, threads_.count());
  }

  int64_t scratch_bytes() const { return scratch_bytes_; }

  void operator()(const KernelCall& call) const {
    const auto pack = [&](int64_t key_head, int worker) {
      prefetch(call.input(1), op_.keys, key_head, 0, v_[2]);
      prefetch(call.input(2), op_.values, key_head, 0, v_[2]);
      const float* keys = call.input(1) + op_.keys.row(key_head / v_[1], key_head % v_[1], 0);
      const float* values = call.input(2) + op_.values.row(key_head / v_[1], key_head % v_[1], 0);
      pack_panels(*isa_, {keys, q_[3], v_[2], 1, op_.keys.strides[2]}, keys_.in(call, worker));
      pack_panels(*isa_, {values, v_[2], v_[3], op_.values.strides[2], 1}, values_.in(call, worker));
    };
    for_each_block(threads_, kBlockRows, pack,
                   [&](int64_t head, int64_t query, int worker) { run_block(call, head, query, worker); });
  }

 private:
  // A head's tokens may lie pages apart, where the hardware prefetcher misses them. `head` counts through the batch.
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
    // There are far fewer queries and results than scores, so the scale is applied to the queries, and softmax's
    // division to the results.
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

  // Turns one query's scores into unnormalized weights, and returns the factor that would make their sum 1.
  float weigh(const float* mask, int64_t query, float* scores) const {
    int64_t count = visible(query);
    if (mask != nullptr) add_({scores, mask + query * mask_[2], 1, mask_[3], scores, count, {}});
    float factor = 1;
    // Only `softmax` can tell a fully masked row from a row of NaN.
    if (count > 0 && std::isfinite(scores[0])) {
      factor = 1 / isa_->exponentiate(scores, count, 1).sum;
    } else if (isa_->softmax(scores, scores, count, false) == -std::numeric_limits<float>::infinity()) {
      count = 0;
    }
    std::fill(scores + count, scores + v_[2], 0.0F);
    return factor;
  }

  const Isa* isa_;
  Threads threads_;
  int64_t scores_stride_;  // It is rounded up so that each row starts a cache line.
  BinaryLoop add_, multiply_;
  int64_t scratch_bytes_ = 0;
  Scratch<float> keys_, values_, queries_, scores_;
};

}  // namespace

Result<Kernel> prepare_attention(const KernelRequest& request) {
  const std::optional<ops::StridedAttention> op = as_strided_attention(request);
  if (!op || !request.is_fp32()) return Kernel();
  const Attention kernel(request, *op);
  return Kernel{kernel, kernel.scratch_bytes()};
}

}  // namespace dragonet::cpu
