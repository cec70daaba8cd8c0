// Fast kernels: each splits one kind of operator over threads and caches, and calls the inner loops of isa/.
// What none of them takes runs the operator's reference kernel.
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

// Other forms of one step's constant weight. Each is made once for a program, whatever shapes the step then meets.
class WeightCache {
 public:
  // `make` gives `bytes` bytes. They are part of the key, as a crafted file can have one weight read in several shapes.
  Result<Buffer> get(int64_t form, int64_t bytes, const std::function<Result<Buffer>()>& make);

 private:
  BriefMutex mutex_;
  std::map<std::pair<int64_t, int64_t>, Buffer> forms_;
};

// An operator that has passed its shape rule, and none of whose tensors is empty.
struct KernelRequest {
  const Op& op;
  TypeList inputs, outputs;
  const void* packed_weight;  // A constant in the operator's WeightLayout or QuantizedPanels, or null.
  const Isa& isa;
  Threads threads;
  WeightCache& cache;
  const MemoryBudget& memory;
  const void* half_weight = nullptr;  // In place of `packed_weight`, if that is kHalfPanels.
  int64_t merged_groups = 1;          // See StepData.
  // If not 0, the result is some columns of a tensor with rows so long, and a layer has no residual. Only a kernel that
  // says `honours_stride` heeds it.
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

// How a kernel computes some rows of its images, on the calling thread, and reads only the input rows under them.
// Rows are counted through the whole batch.
struct RowKernel {
  std::function<void(const KernelCall&, int64_t first, int64_t last, int worker)> run;
  int64_t stride = 1, extent = 1, padding = 0;   // Of its window, down the image.
  std::function<void(const KernelCall&)> start;  // If given, it comes first, and reads the whole input.

  static RowKernel under(const ops::Window& window, int64_t kernel_rows, decltype(run) run) {
    return {std::move(run), window.stride[0], window.extent(0, kernel_rows), window.pad_before[0]};
  }
};

// Prepared for one operator and its shapes. `run` may be called from several threads, and allocates nothing.
struct Kernel {
  std::function<void(const KernelCall&)> run;
  int64_t scratch_bytes = 0;
  RowKernel rows;  // If it has that way of running too.
  bool honours_stride = false;
  std::string_view name;  // Its maker's.
  // If given, it comes before each run, and refuses inputs whose values `run` could not take.
  Status (*check)(const Op& op, Views inputs) = nullptr;
  // If given, it comes after each run, and fails if the numbers were out of range.
  Status (*verdict)(const KernelCall& call) = nullptr;

  explicit operator bool() const { return run != nullptr; }
};

struct KernelMaker {
  std::string_view name;
  // Gives an empty kernel if the request is not for it. Null if its operators are not built.
  Result<Kernel> (*prepare)(const KernelRequest& request);
};

// In order of preference. The tests hold each against the reference kernels, on every instruction set.
std::span<const KernelMaker> kernel_makers();
Result<Kernel> choose_kernel(const KernelRequest& request);

// A part of a kernel's scratch memory, or one for each worker.
template <class T>
struct Scratch {
  int64_t offset = 0, stride = 0;

  // Reserves it at the end of `total` bytes.
  static Scratch reserve(int64_t& total, int64_t count, int workers = 1) {
    const Scratch part{total, round_up(count * static_cast<int64_t>(sizeof(T)), kAlignment)};
    total += part.stride * workers;
    return part;
  }
  T* in(const KernelCall& call, int64_t worker = 0) const {
    return reinterpret_cast<T*>(call.scratch + offset + worker * stride);
  }
};

// A layer's packed weight: the file's, or for a computed weight, packed anew in each run.
class PackedWeight {
 public:
  PackedWeight(const KernelRequest& request, const WeightLayout& layout, int64_t& scratch_bytes);
  // Once a run. After that, `in` gives the same with no work.
  const float* get(const KernelCall& call) const;
  const float* in(const KernelCall& call) const { return constant_ != nullptr ? constant_ : scratch_.in(call); }

 private:
  const Isa* isa_;
  WeightLayout layout_;
  const float* constant_;
  Scratch<float> scratch_;
};

// An activation: inner loops clamp in registers, and anything else follows while the block is still in cache.
class Epilogue {
 public:
  Epilogue(const ops::Unary& activation, const Isa& isa);

  Clamp clamp() const { return clamp_; }
  void finish(float* block, int64_t rows, int64_t columns, int64_t stride) const;
  void finish(const Gemm& gemm) const;
  // One that ends in this activation, and must not outlive it.
  Scaling scaling() const;

 private:
  Clamp clamp_;
  UnaryLoop loop_ = nullptr;
  ops::Activation::Bound scalar_{};  // For a function with no loop.
};

// A tensor's rows from its element `first` on. It holds codes in `encoding` if it does not hold floats.
Rows rows_of(const TensorView& tensor, int64_t first, int64_t stride, const Encoding& encoding = {});
// Sums, or takes the largest of, the `length` rows of `inner` floats in each of `outer` blocks.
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
Result<Kernel> prepare_recode(const KernelRequest& request);
Result<Kernel> prepare_scale_channels(const KernelRequest& request);
Result<Kernel> prepare_matmul(const KernelRequest& request);
Result<Kernel> prepare_attention(const KernelRequest& request);
Result<Kernel> prepare_cached_attention(const KernelRequest& request);
Result<Kernel> prepare_cross_attention(const KernelRequest& request);
Result<Kernel> prepare_unary(const KernelRequest& request);
Result<Kernel> prepare_binary(const KernelRequest& request);
Result<Kernel> prepare_where(const KernelRequest& request);
Result<Kernel> prepare_pool(const KernelRequest& request);
Result<Kernel> prepare_code_pool(const KernelRequest& request);
Result<Kernel> prepare_resize(const KernelRequest& request);
Result<Kernel> prepare_reduce(const KernelRequest& request);
Result<Kernel> prepare_softmax(const KernelRequest& request);
Result<Kernel> prepare_layer_norm(const KernelRequest& request);
Result<Kernel> prepare_fourier(const KernelRequest& request);
Result<Kernel> prepare_transpose(const KernelRequest& request);
Result<Kernel> prepare_copy_rows(const KernelRequest& request);
Result<Kernel> prepare_concat(const KernelRequest& request);

}  // namespace dragonet::cpu
