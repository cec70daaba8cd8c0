#include "backends/cpu/kernels/kernel.h"

#include "base/half.h"
#include "ops/matmul.h"

namespace dragonet::cpu {
namespace {

Result<Buffer> widened_weight(const KernelRequest& request) {
  const int64_t count = WeightLayout::of(request.op, request.inputs).packed_type().elements();
  return request.cache.get(WeightCache::kWidened, count * 4, [&]() -> Result<Buffer> {
    DGN_LET(Buffer wide, request.memory.allocate(count * 4));
    std::ranges::transform(std::span(static_cast<const uint16_t*>(request.half_weight), count), wide.as<float>(),
                           from_half);
    return wide;
  });
}

}  // namespace

std::span<const KernelMaker> kernel_makers() {
  static constexpr KernelMaker kMakers[] = {
      {"half", if_built({"conv", "linear", "attention", "strided_attention"}, prepare_half)},
      {"half_attention", if_built({"attention", "strided_attention"}, prepare_half_attention)},
      {"winograd", if_built({"conv"}, prepare_winograd)},
      {"depthwise", if_built({"conv"}, prepare_depthwise)},
      {"conv", if_built({"conv"}, prepare_conv)},
      {"general_conv", if_built({"conv", "conv_transpose"}, prepare_general_conv)},
      {"linear", if_built({"linear"}, prepare_linear)},
      {"integer_winograd", if_built({"integer_conv"}, prepare_integer_winograd)},
      {"integer_conv", if_built({"integer_conv"}, prepare_integer_conv)},
      {"integer_depthwise", if_built({"integer_depthwise"}, prepare_integer_depthwise)},
      {"integer_linear", if_built({"integer_linear"}, prepare_integer_linear)},
      {"block_linear", if_built({"block_linear"}, prepare_block_linear)},
      {"routed_linear", if_built({"routed_linear"}, prepare_routed_linear)},
      {"routed_block_linear", if_built({"routed_block_linear"}, prepare_routed_block_linear)},
      {"fake_quantize", if_built({"fake_quantize"}, prepare_fake_quantize)},
      {"recode", if_built({"recode"}, prepare_requantize)},
      {"scale_channels", if_built({"scale_channels"}, prepare_scale_channels)},
      {"matmul", if_built({"matmul"}, prepare_matmul)},
      {"attention", if_built({"attention", "strided_attention"}, prepare_attention)},
      {"cached_attention", if_built({"cached_attention"}, prepare_cached_attention)},
      {"cross_attention", if_built({"cross_attention"}, prepare_cross_attention)},
      {"unary", prepare_unary},
      {"binary", prepare_binary},
      {"where", if_built({"where"}, prepare_where)},
      {"pool", if_built({"max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool"}, prepare_pool)},
      {"code_pool", if_built({"code_pool"}, prepare_quantized_pool)},
      {"resize", if_built({"resize"}, prepare_resize)},
      {"reduce", if_built({"sum", "mean", "prod", "amax", "amin"}, prepare_reduce)},
      {"softmax", if_built({"softmax", "log_softmax"}, prepare_softmax)},
      {"layer_norm", if_built({"layer_norm", "rms_norm"}, prepare_layer_norm)},
      {"fourier", if_built({"fft", "stft"}, prepare_fourier)},
      {"transpose", if_built({"transpose"}, prepare_transpose)},
      {"copy_rows", if_built({"slice", "transpose"}, prepare_copy_rows)},
      {"concat", if_built({"concat"}, prepare_concat)},
  };
  return kMakers;
}

Result<Kernel> choose_kernel(const KernelRequest& request) {
  const auto is_empty = [](const TensorType& type) { return type.elements() == 0; };
  if (request.inputs.empty() || std::ranges::any_of(request.inputs, is_empty) ||
      std::ranges::any_of(request.outputs, is_empty)) {
    return Kernel();
  }
  for (const KernelMaker& maker : kernel_makers()) {
    if (maker.prepare == nullptr) continue;
    DGN_LET(Kernel kernel, maker.prepare(request));
    kernel.name = maker.name;
    if (kernel) return kernel;
    if (request.half_weight == nullptr) continue;
    // The first maker is the only one that reads fp16 weights. It has declined, so the weight is widened for the
    // others.
    KernelRequest wide = request;
    DGN_LET(const Buffer weight, widened_weight(request));
    wide.packed_weight = weight.data();
    wide.half_weight = nullptr;
    return choose_kernel(wide);
  }
  return Kernel();
}

Result<Buffer> WeightCache::get(int64_t form, int64_t bytes, const std::function<Result<Buffer>()>& make) {
  const std::scoped_lock lock(mutex_);
  Buffer& kept = forms_[{form, bytes}];
  if (kept.data() == nullptr) {
    DGN_LET(kept, make());
  }
  return kept;
}

PackedWeight::PackedWeight(const KernelRequest& request, const WeightLayout& layout, int64_t& scratch_bytes)
    : isa_(&request.isa), layout_(layout), constant_(static_cast<const float*>(request.packed_weight)) {
  if (constant_ == nullptr) scratch_ = Scratch<float>::reserve(scratch_bytes, layout.packed_type().elements());
}

const float* PackedWeight::get(const KernelCall& call) const {
  if (constant_ == nullptr) layout_.pack(*isa_, call.input(ops::kWeight), scratch_.in(call));
  return in(call);
}

Rows rows_of(const TensorView& tensor, int64_t first, int64_t stride, const Encoding& encoding) {
  if (tensor.type.dtype == DType::kFloat32) return {tensor.as<float>() + first, stride};
  return {tensor.data + first, stride, static_cast<float>(encoding.scale), static_cast<int32_t>(encoding.zero)};
}

Epilogue::Epilogue(const ops::Unary& activation, const Isa& isa) {
  if (const auto bounds = activation.clamp()) {
    clamp_ = {static_cast<float>(bounds->low), static_cast<float>(bounds->high)};
    return;
  }
  loop_ = isa.unary(activation.function);
  scalar_ = ops::Activation{activation}.bind();
}

Scaling Epilogue::scaling() const {
  const auto activate = [](const void* self, float* values, int64_t count) {
    static_cast<const Epilogue*>(self)->finish(values, 1, count, count);
  };
  return {.clamp = clamp_, .activate = scalar_.function != nullptr ? +activate : nullptr, .activation = this};
}

void Epilogue::finish(const Gemm& gemm) const {
  if (gemm.out_rows == nullptr) return finish(gemm.out, gemm.rows, gemm.columns, gemm.out_stride);
  for (int64_t row = 0; row < gemm.rows; ++row)
    finish(gemm.out + gemm.out_rows[row] * gemm.out_stride, 1, gemm.columns, 0);
}

void Epilogue::finish(float* block, int64_t rows, int64_t columns, int64_t stride) const {
  if (scalar_.function == nullptr) return;
  if (columns == stride) columns *= std::exchange(rows, 1);
  for (int64_t row = 0; row < rows; ++row) {
    float* values = block + row * stride;
    if (loop_ != nullptr) {
      loop_(values, values, columns, static_cast<float>(scalar_.alpha), static_cast<float>(scalar_.beta));
    } else {
      for (int64_t i = 0; i < columns; ++i) values[i] = static_cast<float>(scalar_(values[i]));
    }
  }
}

}  // namespace dragonet::cpu
