// The parts that the fp32 and the fp16 attention kernels share.
#pragma once

#include <optional>

#include "backends/cpu/kernels/kernel.h"
#include "base/strided.h"
#include "ops/strided_attention.h"

namespace dragonet::cpu {

// Returns the request's operator as a StridedAttention, or nothing if it is neither that nor an Attention.
inline std::optional<ops::StridedAttention> as_strided_attention(const KernelRequest& request) {
  if (const auto* strided = request.op.as<ops::StridedAttention>()) return *strided;
  const auto* dense = request.op.as<ops::Attention>();
  if (dense == nullptr) return std::nullopt;
  const TypeList in = request.inputs;
  return ops::StridedAttention::dense(*dense, in[0].shape, in[1].shape, in[2].shape);
}

// Divides attention into tasks, each of which is a block of one head's queries. Heads are counted through the batch.
class AttentionTasks {
 protected:
  AttentionTasks(const KernelRequest& request, const ops::StridedAttention& op)
      : op_(op), results_(op.results()), q_(op.queries.shape), v_(op.values.shape) {
    if (request.inputs.size() > 3) mask_ = broadcast_strides(request.inputs[3].shape, 4);
  }

  // Calls `run(head, first_query, worker)` for each block of `rows` queries. Before that, it calls
  // `pack(key_head, worker)` if the worker has moved on to another key head.
  void for_each_block(Threads threads, int64_t rows, const auto& pack, const auto& run) const {
    const int64_t blocks = divide_up(q_[2], rows);
    const int64_t cost = std::min(q_[2], rows) * v_[2] * (q_[3] + v_[3]) / kMaxLanes;
    threads.for_ranges(q_[0] * q_[1] * blocks, cost, [&](int64_t first, int64_t last, int worker) {
      int64_t packed = -1;
      for (int64_t task = first; task < last; ++task) {
        const int64_t head = task / blocks;
        const int64_t key_head = head / (q_[1] / v_[1]);
        if (std::exchange(packed, key_head) != key_head) pack(key_head, worker);
        run(head, task % blocks * rows, worker);
      }
    });
  }

  // Returns the number of keys that a query attends to.
  int64_t visible(int64_t query) const { return op_.attention.causal ? std::min(query + 1, v_[2]) : v_[2]; }

  // Returns a head's mask. It is null if there is none, or if it is one row of zeros, as for a text with no padding.
  const float* mask_of(const KernelCall& call, int64_t head) const {
    if (mask_.empty()) return nullptr;
    const float* mask = call.input(3) + head / q_[1] * mask_[0] + head % q_[1] * mask_[1];
    const auto is_zero = [](float fill) { return fill == 0; };
    return mask_[2] == 0 && mask_[3] == 1 && std::all_of(mask, mask + v_[2], is_zero) ? nullptr : mask;
  }

  ops::StridedAttention op_;
  ops::StridedAttention::Heads results_;
  Shape q_, v_;  // The shapes of the queries and the values.
  Dims mask_;    // The mask's strides, or empty if there is no mask.
};

}  // namespace dragonet::cpu
