// The fast kernels. Each divides one kind of operator among threads and into cache-sized blocks, and calls the inner
// loops in isa/. An operator that no fast kernel accepts runs its reference kernel.
#pragma once

#include <functional>
#include <map>

#include "backends/cpu/kernels/half_use.h"
#include "backends/cpu/kernels/packing.h"
#include "base/encoding.h"
#include "base/fork.h"
#include "base/memory_budget.h"
#include "ops/spatial.h"
#include "ops/unary.h"
#include "runtime/thread_pool.h"

namespace dragonet::cpu {

// Caches other layouts of one step's constant weight. Each is made once for a program, whatever shapes the step meets.
class WeightCache {
 public:
  // The keys of the layouts. Positive keys are Winograd's transforms, with one for each tile size.
  static constexpr int64_t kAlignedRuns = 0, kWidened = -1, kTransposed = -2, kHalfTaps = -3;

  // Returns the cached layout, and calls `make` if there is none. `make` must return `bytes` bytes. The size is part of
  // the key, because a crafted file can have one weight read in several shapes.
  Result<Buffer> get(int64_t form, int64_t bytes, const std::function<Result<Buffer>()>& make);

 private:
  BriefMutex mutex_;
  std::map<std::pair<int64_t, int64_t>, Buffer> forms_;
};

// Asks for a kernel. The operator has passed its shape rule, and none of its tensors is empty.
struct KernelRequest {
  const Op& op;
  TypeList inputs, outputs;
  const void* packed_weight;  // A constant weight in its WeightLayout or QuantizedPanels, or null.
  const Isa& isa;
  Threads threads;
  WeightCache& cache;
  const MemoryBudget& memory;
  const void* half_weight = nullptr;  // Replaces `packed_weight` if the packing is kHalfPanels.
  int64_t merged_groups = 1;          // See StepData.
  // If not 0, the result is some columns of a wider tensor whose rows have this length, and a layer has no residual.
  // Only a kernel that sets `honours_stride` obeys it.
  int64_t joined_stride = 0;
  HalfUse half;

  bool is_fp32() const { return inputs[0].dtype == DType::kFloat32; }
  int64_t out_stride() const { return joined_stride != 0 ? joined_stride : outputs[0].shape.back(); }
};

struct KernelCall {
  Views inputs, outputs;
  std::byte* scratch;

  const float* input(size_t index) const { return index < inputs.size() ? inputs[index].as<float>() : nullptr; }
  float* output() const { return outputs[0].as<float>(); }
};

// A way to compute only some rows of a kernel's output images, on the calling thread, which reads only the input rows
// under them. Rows are counted through the whole batch. Chains use this.
struct RowKernel {
  std::function<void(const KernelCall&, int64_t first, int64_t last, int worker)> run;
  int64_t stride = 1, extent = 1, padding = 0;   // The window's vertical geometry.
  std::function<void(const KernelCall&)> start;  // If not null, this runs first, and reads the whole input.

  static RowKernel under(const ops::Window& window, int64_t kernel_rows, decltype(run) run) {
    return {std::move(run), window.stride[0], window.extent(0, kernel_rows), window.pad_before[0]};
  }
};

// A kernel, prepared for one operator and its shapes. `run` may be called from several threads, and allocates nothing.
struct Kernel {
  std::function<void(const KernelCall&)> run;
  int64_t scratch_bytes = 0;
  RowKernel rows;  // Empty if the kernel cannot run by rows.
  bool honours_stride = false;
  std::string_view name;  // The name of its KernelMaker.
  // If not null, this comes before each run, and rejects input values that `run` cannot handle.
  Status (*check)(const Op& op, Views inputs) = nullptr;
  // If not null, this comes after each run, and fails if any value was out of range.
  Status (*check_range)(const KernelCall& call) = nullptr;

  explicit operator bool() const { return run != nullptr; }
};

struct KernelMaker {
  std::string_view name;
  // Returns an empty kernel if it does not handle the request. It is null if this build lacks its operators.
  Result<Kernel> (*prepare)(const KernelRequest& request);
};

// Returns the makers in order of preference. The tests compare each with the reference kernels, on every instruction
// set.
std::span<const KernelMaker> kernel_makers();
Result<Kernel> choose_kernel(const KernelRequest& request);

// A part of a kernel's scratch memory, or one such part for each worker.
template <class T>
struct Scratch {
  int64_t offset = 0, stride = 0;

  // Reserves `count` elements for each worker after the first `total` bytes, and adds their size to `total`.
  static Scratch reserve(int64_t& total, int64_t count, int workers = 1) {
    const Scratch part{total, round_up(count * static_cast<int64_t>(sizeof(T)), kAlignment)};
    total += part.stride * workers;
    return part;
  }
  T* in(const KernelCall& call, int64_t worker = 0) const {
    return reinterpret_cast<T*>(call.scratch + offset + worker * stride);
  }
};

// A layer's packed weight. A constant weight is read from the file, and a computed weight is packed in each run.
class PackedWeight {
 public:
  PackedWeight(const KernelRequest& request, const WeightLayout& layout, int64_t& scratch_bytes);
  // Packs the weight if it is computed. Call this once in each run. `in` then returns the same pointer at no cost.
  const float* get(const KernelCall& call) const;
  const float* in(const KernelCall& call) const { return constant_ != nullptr ? constant_ : scratch_.in(call); }

 private:
  const Isa* isa_;
  WeightLayout layout_;
  const float* constant_;
  Scratch<float> scratch_;
};

// Applies a layer's activation. The inner loops do a clamp in registers, and `finish` does any other function while the
// block is still in the cache.
class Epilogue {
 public:
  Epilogue(const ops::Unary& activation, const Isa& isa);

  Clamp clamp() const { return clamp_; }
  void finish(float* block, int64_t rows, int64_t columns, int64_t stride) const;
  void finish(const Gemm& gemm) const;
  // Returns a Scaling that ends with this activation. It must not outlive the Epilogue.
  Scaling scaling() const;

 private:
  Clamp clamp_;
  UnaryLoop loop_ = nullptr;
  ops::Activation::Bound scalar_{};  // This is used for a function that has no vector loop.
};

// Returns a tensor's rows from element `first` on. `encoding` applies if the tensor is quantized.
Rows rows_of(const TensorView& tensor, int64_t first, int64_t stride, const Encoding& encoding = {});
// Returns a kernel that reduces [outer, length, inner] floats along `length`, to their maximum or their sum times
// `scale`.
Kernel reduce_columns(const KernelRequest& request, int64_t outer, int64_t length, int64_t inner, bool max,
                      float scale);

Result<Kernel> prepare_half(const KernelRequest& request);
Result<Kernel> prepare_half_attention(const KernelRequest& request);
Result<Kernel> prepare_winograd(const KernelRequest& request);
Result<Kernel> prepare_depthwise(const KernelRequest& request);
Result<Kernel> prepare_conv(const KernelRequest& request);
Result<Kernel> prepare_general_conv(const KernelRequest& request);
Result<Kernel> prepare_linear(const KernelRequest& request);
Result<Kernel> prepare_integer_winograd(const KernelRequest& request);
Result<Kernel> prepare_integer_conv(const KernelRequest& request);
Result<Kernel> prepare_integer_depthwise(const KernelRequest& request);
Result<Kernel> prepare_integer_linear(const KernelRequest& request);
Result<Kernel> prepare_block_linear(const KernelRequest& request);
Result<Kernel> prepare_routed_linear(const KernelRequest& request);
Result<Kernel> prepare_routed_block_linear(const KernelRequest& request);
Result<Kernel> prepare_fake_quantize(const KernelRequest& request);
Result<Kernel> prepare_requantize(const KernelRequest& request);
Result<Kernel> prepare_scale_channels(const KernelRequest& request);
Result<Kernel> prepare_matmul(const KernelRequest& request);
Result<Kernel> prepare_attention(const KernelRequest& request);
Result<Kernel> prepare_cached_attention(const KernelRequest& request);
Result<Kernel> prepare_cross_attention(const KernelRequest& request);
Result<Kernel> prepare_unary(const KernelRequest& request);
Result<Kernel> prepare_binary(const KernelRequest& request);
Result<Kernel> prepare_where(const KernelRequest& request);
Result<Kernel> prepare_pool(const KernelRequest& request);
Result<Kernel> prepare_quantized_pool(const KernelRequest& request);
Result<Kernel> prepare_resize(const KernelRequest& request);
Result<Kernel> prepare_reduce(const KernelRequest& request);
Result<Kernel> prepare_softmax(const KernelRequest& request);
Result<Kernel> prepare_layer_norm(const KernelRequest& request);
Result<Kernel> prepare_fourier(const KernelRequest& request);
Result<Kernel> prepare_transpose(const KernelRequest& request);
Result<Kernel> prepare_copy_rows(const KernelRequest& request);
Result<Kernel> prepare_concat(const KernelRequest& request);

}  // namespace dragonet::cpu
