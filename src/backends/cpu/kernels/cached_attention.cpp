// Attention over a cache. The query heads that share a key head form the rows of one matmul. For a few tokens, the
// cache is widened to fp32 in registers. For many, it is widened and packed kStretch rows at a time. Each of a few
// tokens gets bit for bit the result that it would get alone, which speculative decoding relies on.
#include <cmath>
#include <numeric>

#include "backends/cpu/kernels/kernel.h"
#include "ops/cache.h"

namespace dragonet::cpu {
namespace {

bool has_loops_for(DType cache) { return cache == DType::kFloat32 || cache == DType::kFloat16 || size_of(cache) == 1; }

Stored stored_as(DType cache) {
  if (size_of(cache) == 1) return Stored::kByte;
  return cache == DType::kFloat16 ? Stored::kFp16 : Stored::kFp32;
}

class CacheAttender {
  using Attend = ops::CachedAttention;

 public:
  // With `is_cross`, the tokens bring no keys of their own, and each attends to all the filled rows.
  CacheAttender(const KernelRequest& request, const ops::CachedAttention& op, const TensorType& cache, bool is_cross)
      : op_(op),
        stored_(stored_as(cache.dtype)),
        is_cross_(is_cross),
        has_bias_(op.has_bias(request.inputs.size())),
        isa_(&request.isa),
        threads_(request.threads),
        q_(request.inputs[Attend::kQueries].shape),
        cache_(cache.shape),
        slots_(op.slots_of(cache_)),
        heads_(q_[0] * cache_[1]),
        rows_(q_[1] / cache_[1] * q_[2]),
        blocks_(blocks_for(heads_, rows_, threads_.count())),
        // Too few heads would leave threads idle, so with a few tokens the keys are divided into parts too.
        most_parts_(q_[2] <= kFewTokens ? std::min(threads_.count() / std::gcd(heads_, threads_.count()), kMostParts)
                                        : 1),
        add_(request.isa.binary("add")),
        multiply_(request.isa.binary("mul")),
        tanh_(request.isa.unary("tanh")) {
    const int workers = threads_.count();
    panels_ = Scratch<float>::reserve(scratch_bytes_, kStretch * round_up(q_[3], kPanelWidth), workers);
    widened_ = Scratch<float>::reserve(scratch_bytes_, kStretch * q_[3], workers);
    scores_ = Scratch<float>::reserve(scratch_bytes_, divide_up(rows_, blocks_) * (slots_ + q_[2]), workers);
    centred_ = Scratch<int8_t>::reserve(scratch_bytes_, op.is_paged() ? kStretch * q_[3] : 0, workers);
    const int64_t partial_rows = most_parts_ > 1 ? heads_ * rows_ : 0;
    partial_ = Scratch<float>::reserve(scratch_bytes_, partial_rows * q_[3], static_cast<int>(most_parts_));
    logarithms_ = Scratch<float>::reserve(scratch_bytes_, partial_rows * most_parts_);
  }

  int64_t scratch_bytes() const { return scratch_bytes_; }

  void operator()(const KernelCall& call) const {
    const int64_t past = op_.position(call.inputs);
    const int64_t newest = token_at(q_[2] - 1, past);
    const int64_t length = newest + 1 - op_.first_seen_by(newest);
    const int64_t parts = length >= most_parts_ * kLeastKeys ? most_parts_ : 1;
    const int64_t cost = divide_up(rows_, blocks_) * length / parts * q_[3] / 2;
    threads_.for_ranges(heads_ * blocks_ * parts, cost, [&](int64_t first, int64_t last, int worker) {
      for (int64_t task = first; task < last; ++task) {
        const int64_t part = task % parts;
        const int64_t block = task / parts % blocks_;
        const int64_t row = rows_ * block / blocks_;
        run({call, worker, task / parts / blocks_, row, rows_ * (block + 1) / blocks_ - row, past,
             start_of(part, parts, token_at(0, past), newest), start_of(part + 1, parts, newest, newest), part, parts});
      }
    });
    if (parts > 1) join_parts(call);
  }

 private:
  static constexpr int64_t kMostRows = int64_t{16} * kTileRows;
  static constexpr int64_t kFewTokens = 8;
  static constexpr int64_t kStretch = 64;
  static constexpr int64_t kLeastKeys = 32;
  static constexpr int64_t kMostParts = 8;

  // A task computes some rows of one key head, over the keys from `first` to `end`.
  struct Task {
    const KernelCall& call;
    int worker;
    int64_t head, row, rows, past, first, end;
    int64_t part, parts;

    int64_t length() const { return end - first; }
    int64_t cached() const { return std::min(end, past) - first; }
  };

  // Each block widens and packs the whole cache, so there are as few blocks as can keep all the threads busy.
  static int64_t blocks_for(int64_t heads, int64_t rows, int threads) {
    const int64_t fewest = divide_up(rows, kMostRows);
    const bool is_even = heads * fewest % threads == 0 || heads * fewest >= int64_t{4} * threads;
    return is_even ? fewest : divide_up(rows, kMostRows / 2);
  }

  // Returns the position of new token `index`. In cross-attention, every token is at the last filled row.
  int64_t token_at(int64_t index, int64_t past) const { return is_cross_ ? past - 1 : past + index; }

  // Divides the keys that a token attends to into `parts`, and returns the first key of `part`. If there are few keys,
  // the last part gets them all.
  int64_t start_of(int64_t part, int64_t parts, int64_t token, int64_t newest) const {
    const int64_t oldest = op_.first_seen_by(token);
    const int64_t length = op_.last_seen_by(token, newest) + 1 - oldest;
    return part < parts && length < parts * kLeastKeys ? oldest : oldest + length * part / parts;
  }

  void run(const Task& task) const {
    const int64_t depth = q_[3];
    const int64_t at = task.head * rows_ + task.row;
    float* scores = scores_.in(task.call, task.worker);
    float* out = (task.parts == 1 ? task.call.output() : partial_.in(task.call, task.part)) + at * depth;
    for_both(task, Attend::kKeys, Attend::kKeyCache, task.call.inputs[Attend::kQueries].as<float>() + at * depth);
    std::array<float, kMostRows> sums{};
    for (int64_t row = 0; row < task.rows; ++row) {
      float* own = scores + row * task.length();
      const int64_t token = token_at((task.row + row) % q_[2], task.past);
      const int64_t newest = token_at(q_[2] - 1, task.past);
      const int64_t first = start_of(task.part, task.parts, token, newest) - task.first;
      const int64_t end = start_of(task.part + 1, task.parts, token, newest) - task.first;
      if (has_bias_) add_bias(task, task.call.input(Attend::kScoreBias) + (at + row) * (slots_ + q_[2]), own);
      apply_scales(task, Attend::kKeyScales, own);
      const Exponentials seen = exponentiate(own + first, end - first);
      std::fill(own, own + first, 0.0F);
      std::fill(own + end, own + task.length(), 0.0F);
      apply_scales(task, Attend::kValueScales, own);
      sums[row] = seen.sum;
      if (task.parts > 1)
        logarithms_.in(task.call)[(at + row) * most_parts_ + task.part] = seen.peak + std::log(seen.sum);
    }
    std::fill_n(out, task.rows * depth, 0.0F);
    for_both(task, Attend::kValues, Attend::kValueCache, out);
    for (int64_t row = 0; row < task.rows; ++row) {
      const float share = sums[row] == 0 ? 0 : static_cast<float>(op_.is_paged() ? op_.value_step : 1) / sums[row];
      multiply_({out + row * depth, &share, 1, 0, out + row * depth, depth, {}});
    }
  }

  // Multiplies a row's dot products by the attention scale, and adds the bias.
  void add_bias(const Task& task, const float* bias, float* scores) const {
    const auto scale = static_cast<float>(op_.scale);
    multiply_({scores, &scale, 1, 0, scores, task.length(), {}});
    add_({scores, bias + task.first, 1, 1, scores, task.cached(), {}});
    float* fresh = scores + task.cached();
    add_({fresh, bias + slots_, 1, 1, fresh, task.length() - task.cached(), {}});
  }

  Exponentials exponentiate(float* scores, int64_t count) const {
    if (has_bias_) return isa_->exponentiate(scores, count, 1);
    if (op_.softcap == 0) return isa_->exponentiate(scores, count, static_cast<float>(op_.scale));
    const auto factor = static_cast<float>(op_.scale / op_.softcap);
    multiply_({scores, &factor, 1, 0, scores, count, {}});
    tanh_(scores, scores, count, 0, 0);
    return isa_->exponentiate(scores, count, static_cast<float>(op_.softcap));
  }

  // A run of consecutive cache slots, and the column of its first score.
  struct Slots {
    int64_t first, count, column;
  };

  // Returns the task's slots as two runs. The second is empty unless the keys wrap around the end of a ring.
  std::array<Slots, 2> cached_slots(const Task& task) const {
    const int64_t first = Attend::slot_of(task.first, slots_);
    const int64_t count = std::min(task.cached(), slots_ - first);
    return {{{first, count, 0}, {0, task.cached() - count, count}}};
  }

  void apply_scales(const Task& task, Attend::Input scales, float* row) const {
    if (stored_ != Stored::kByte || op_.is_paged()) return;
    const float* own = task.call.input(scales) + task.head * slots_;
    for (const Slots& slots : cached_slots(task)) {
      if (slots.count > 0)
        multiply_({row + slots.column, own + slots.first, 1, 1, row + slots.column, slots.count, {}});
    }
  }

  // Returns up to `most` of an input's rows from `first` on, and their number. A paged cache's rows are copied as int8,
  // with the zero point subtracted.
  std::pair<const void*, int64_t> stretch(const Task& task, Attend::Input input, int64_t first, int64_t most) const {
    const TensorView& rows = task.call.inputs[input];
    const int64_t count = q_[2] <= kFewTokens && !op_.is_paged() ? most : std::min(most, kStretch);
    const int64_t start = (task.head * rows.shape()[2] + first) * q_[3];
    if (!op_.is_paged()) return {rows.data + start * size_of(rows.type.dtype), count};
    int8_t* centred = centred_.in(task.call, task.worker);
    if (input < Attend::kKeyCache) {
      std::ranges::transform(std::span(rows.as<uint8_t>() + start, count * q_[3]), centred,
                             [](uint8_t quantized) { return quantized - kCacheZeroPoint; });
      return {centred, count};
    }
    const int64_t skipped = first % PageLayout::kBlock;
    const int64_t end = std::min(skipped + count, kStretch);
    for (int64_t slot = 0; slot < end; slot += PageLayout::kBlock)
      read_block({op_.layout_of(input), cache_}, rows.as<uint8_t>(), task.head, first - skipped + slot,
                 centred + slot * q_[3]);
    return {centred + skipped * q_[3], end - skipped};
  }

  // Multiplies by the cached rows, and then by the new rows.
  void for_both(const Task& task, Attend::Input fresh, Attend::Input old, float* vectors) const {
    const auto multiply = [&](Attend::Input input, Stored stored, int64_t row, int64_t count, int64_t column) {
      for (int64_t done = 0; done < count;) {
        const auto [rows, length] = stretch(task, input, row + done, count - done);
        const CacheMatmul matmul{
            stored,       rows, length, q_[3], task.rows, vectors, scores_.in(task.call, task.worker) + column + done,
            task.length()};
        if (q_[2] > kFewTokens) {
          multiply_in_panels(task, matmul, fresh == Attend::kKeys);
        } else {
          (fresh == Attend::kKeys ? isa_->score : isa_->mix)(matmul);
        }
        done += length;
      }
    };
    for (const Slots& slots : cached_slots(task)) multiply(old, stored_, slots.first, slots.count, slots.column);
    multiply(fresh, op_.is_paged() ? Stored::kByte : Stored::kFp32, 0, task.end - task.past, task.cached());
  }

  void multiply_in_panels(const Task& task, const CacheMatmul& p, bool scores) const {
    const auto* rows = static_cast<const float*>(p.cache);
    if (p.stored != Stored::kFp32) {
      isa_->widen(p.stored, p.cache, widened_.in(task.call, task.worker), p.count * p.depth);
      rows = widened_.in(task.call, task.worker);
    }
    float* panels = panels_.in(task.call, task.worker);
    const Matrix matrix =
        scores ? Matrix{rows, p.depth, p.count, 1, p.depth} : Matrix{rows, p.count, p.depth, p.depth, 1};
    pack_panels(*isa_, matrix, panels);
    isa_->gemm({.rows = p.rows,
                .columns = matrix.columns,
                .depth = matrix.depth,
                .a = scores ? p.vectors : p.weights,
                .a_stride = scores ? p.depth : p.stride,
                .panels = panels,
                .residual = scores ? nullptr : p.vectors,
                .out = scores ? p.weights : p.vectors,
                .out_stride = scores ? p.stride : p.depth});
  }

  // Combines the parts' results, each weighted by its sum of exponentials.
  void join_parts(const KernelCall& call) const {
    std::array<const float*, kMostParts> terms{};
    for (int64_t row = 0; row < heads_ * rows_; ++row) {
      float* shares = logarithms_.in(call) + row * most_parts_;
      isa_->softmax(shares, shares, most_parts_, false);
      for (int64_t part = 0; part < most_parts_; ++part) terms[part] = partial_.in(call, part) + row * q_[3];
      isa_->blend(terms.data(), shares, static_cast<int>(most_parts_), call.output() + row * q_[3], q_[3]);
    }
  }

  Attend op_;
  Stored stored_;
  bool is_cross_, has_bias_;
  const Isa* isa_;
  Threads threads_;
  Shape q_, cache_;
  int64_t slots_, heads_, rows_, blocks_, most_parts_;
  BinaryLoop add_, multiply_;
  UnaryLoop tanh_;
  int64_t scratch_bytes_ = 0;
  Scratch<float> panels_, widened_, scores_, partial_, logarithms_;
  Scratch<int8_t> centred_;
};

}  // namespace

Result<Kernel> prepare_cached_attention(const KernelRequest& request) {
  const auto* op = request.op.as<ops::CachedAttention>();
  if (op == nullptr || !request.is_fp32()) return Kernel();
  const TensorType& cache = request.inputs[ops::CachedAttention::kKeyCache];
  if (!has_loops_for(cache.dtype)) return Kernel();
  const CacheAttender kernel(request, *op, cache, false);
  return Kernel{kernel, kernel.scratch_bytes()};
}

Result<Kernel> prepare_cross_attention(const KernelRequest& request) {
  using Cross = ops::CrossAttention;
  const auto* op = request.op.as<Cross>();
  if (op == nullptr || !request.is_fp32() || !has_loops_for(request.inputs[Cross::kKeyCache].dtype)) return Kernel();
  const CacheAttender kernel(request, {{}, op->scale, op->softcap}, request.inputs[Cross::kKeyCache], true);
  const auto run = [kernel](const KernelCall& call) {
    const Views in = call.inputs;
    // The queries stand in for the new keys and values, which are never read.
    const std::array inputs = {in[Cross::kQueries],  in[Cross::kQueries],    in[Cross::kQueries],
                               in[Cross::kKeyCache], in[Cross::kValueCache], in[Cross::kRows]};
    kernel({inputs, call.outputs, call.scratch});
  };
  return Kernel{run, kernel.scratch_bytes()};
}

}  // namespace dragonet::cpu
