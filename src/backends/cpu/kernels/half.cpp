// Linear layers, convolutions and data movement in fp16. See half_step.h.
#include "base/half.h"

#include "backends/cpu/kernels/half_step.h"
#include "backends/cpu/kernels/patches.h"
#include "ops/conv.h"
#include "ops/movement.h"

namespace dragonet::cpu {
namespace {

// The fp16 matmul of a layer whose weight is in panels.
class HalfMatmul {
 public:
  HalfMatmul(const KernelRequest& request, const WeightLayout& layout, const ops::Unary& activation)
      : layout_(layout), panels_(request.half_weight), epilogue_(request, activation, true) {}

  // Computes one block. `bind_rows(gemm)` must set the Gemm's input rows.
  void run(const HalfStep& step, const KernelCall& call, const Blocking::Block& block, const auto& bind_rows) const {
    HalfGemm gemm{LayerMatmul(call, layout_, panels_, epilogue_.loop_clamp(), 2).part(block)};
    bind_rows(gemm);
    const int64_t at = gemm.out - call.output();
    const int64_t stride = gemm.out_stride;
    const float* bias = gemm.bias;
    gemm.half_out = epilogue_.sums(call, at);
    gemm.out_stride *= epilogue_.spread();
    if (!epilogue_.is_in_loop()) gemm.bias = nullptr;
    if (epilogue_.is_in_loop() && gemm.residual != nullptr)
      gemm.half_residual = call.inputs[ops::kResidual].as<uint16_t>() + at;
    HalfStep::watch_overflow(call, [&] { step.loops().gemm(gemm); });
    for (int64_t row = 0; row < gemm.rows && !epilogue_.is_in_loop(); ++row)
      epilogue_.finish(call, at + (gemm.out_rows != nullptr ? gemm.out_rows[row] : row) * stride, gemm.columns, bias);
  }

 private:
  WeightLayout layout_;
  const void* panels_;
  HalfEpilogue epilogue_;
};

// Makes the kernel for a linear layer or a pointwise convolution.
Kernel half_linear(const KernelRequest& request, const WeightLayout& layout, const ops::Unary& activation) {
  int64_t bytes = 0;
  const HalfStep step(request, bytes);
  const auto buffer = step.buffer_for(request, 0, bytes);
  const HalfMatmul matmul(request, layout, activation);
  const int64_t width = layout.groups * layout.depth;
  const Blocking blocking(layout.groups, request.inputs[0].elements() / width, layout.columns, layout.depth / 2,
                          request.threads.count());
  const auto run = [=](const KernelCall& call) {
    const uint16_t* x = step.operand(call, 0, buffer);
    step.threads().for_each(blocking.tasks(), [&](int64_t task, int /*worker*/) {
      const Blocking::Block block = blocking[task];
      matmul.run(step, call, block, [&](Gemm& gemm) {
        gemm.a = x + block.row * width + block.matmul * layout.depth;
        gemm.a_stride = width;
      });
    });
    HalfEpilogue::check_underflow(step, call);
  };
  return step.kernel(run, bytes);
}

Result<Kernel> half_conv(const KernelRequest& request, const WeightLayout& layout, const ops::Conv& conv) {
  const Shape& in = request.inputs[0].shape;
  const Shape& out = request.outputs[0].shape;
  const Shape kernel = ops::spatial_sizes(request.inputs[ops::kWeight].shape, true);
  if (conv.window.is_pointwise(kernel)) return half_linear(request, layout, conv.activation);
  int64_t bytes = 0;
  const HalfStep step(request, bytes);
  const auto buffer = step.buffer_for(request, 0, bytes);
  const HalfMatmul matmul(request, layout, conv.activation);
  const Patches patches({conv.window, in, kernel, out, conv.groups, 2}, request.threads, bytes);
  DGN_LET(const Buffer zeros, request.memory.allocate(patches.depth() * conv.groups * 2));
  const auto run = [=](const KernelCall& call) {
    const uint16_t* x = step.operand(call, 0, buffer);
    step.threads().for_each(patches.tasks(), [&](int64_t index, int worker) {
      const Patches::Task task = patches[index];
      matmul.run(step, call, task.block,
                 [&](Gemm& gemm) { patches.bind_rows(gemm, task, {x, zeros.data()}, call, worker); });
    });
    HalfEpilogue::check_underflow(step, call);
  };
  return step.kernel(run, bytes);
}

// Returns a depthwise weight in fp16, in the layout of HalfDepthwiseRow::weights.
Result<Buffer> half_taps(const KernelRequest& request, const WeightLayout& layout) {
  constexpr int64_t kEight = 8;
  const int64_t bytes = round_up(layout.groups, kEight) * layout.depth * 2;
  return request.cache.get(WeightCache::kHalfTaps, bytes, [&]() -> Result<Buffer> {
    DGN_LET(Buffer taps, request.memory.allocate(bytes));
    auto* next = taps.as<uint16_t>();
    for (int64_t channel = 0; channel < layout.groups; channel += kEight) {
      const float* own = static_cast<const float*>(request.packed_weight) + std::min(channel, layout.groups - kEight);
      for (int64_t tap = 0; tap < layout.depth; ++tap, own += layout.groups)
        next = std::transform(own, own + kEight, next, to_half);
    }
    return taps;
  });
}

Result<Kernel> half_depthwise(const KernelRequest& request, const WeightLayout& layout, const ops::Conv& conv) {
  const Shape in = request.inputs[0].shape;
  const Shape out = request.outputs[0].shape;
  const int64_t size = request.inputs[ops::kWeight].shape[1];
  const int64_t channels = in[3];
  int64_t bytes = 0;
  const HalfStep step(request, bytes);
  const auto buffer = step.buffer_for(request, 0, bytes);
  const HalfEpilogue epilogue(request, conv.activation, false);
  DGN_LET(const Buffer taps, half_taps(request, layout));
  // These zeros serve as an fp16 row of padding, and as an fp32 bias when the epilogue adds the real one. The two extra
  // pixels make them long enough for the bias.
  DGN_LET(const Buffer zeros, request.memory.allocate((in[2] + 2) * channels * 2));
  const auto run = [=, window = conv.window](const KernelCall& call) {
    const uint16_t* x = step.operand(call, 0, buffer);
    const int64_t cost = out[2] * channels * layout.depth / kMaxLanes / 2;
    step.threads().for_ranges(out[0] * out[1], cost, [&](int64_t first, int64_t last, int /*worker*/) {
      for (int64_t line = first; line < last; ++line) {
        const int64_t at = line * out[2] * channels;
        HalfDepthwiseRow row{.in_width = in[2],
                             .size = size,
                             .stride = window.stride[1],
                             .padding = window.pad_before[1],
                             .channels = channels,
                             .weights = taps.as<uint16_t>(),
                             .bias = epilogue.is_in_loop() ? call.input(ops::kBias) : zeros.as<float>(),
                             .out = epilogue.sums(call, at),
                             .out_width = out[2],
                             .out_stride = channels * epilogue.spread(),
                             .clamp = epilogue.loop_clamp()};
        for (int64_t i = 0, y = line % out[1] * window.stride[0] - window.pad_before[0]; i < size; ++i, ++y)
          row.rows[i] = y >= 0 && y < in[1] ? x + (line / out[1] * in[1] + y) * in[2] * channels : zeros.as<uint16_t>();
        HalfStep::watch_overflow(call, [&] { step.loops().depthwise(row); });
        for (int64_t i = 0; i < out[2] && !epilogue.is_in_loop(); ++i)
          epilogue.finish(call, at + i * channels, channels, call.input(ops::kBias));
      }
    });
    HalfEpilogue::check_underflow(step, call);
  };
  return step.kernel(run, bytes);
}

// The reference kernel copies whole rows at full speed. It only needs to be told that the slots hold fp16.
Kernel half_movement(const Op& op) {
  return {[op](const KernelCall& call) {
    const TensorView in{{DType::kFloat16, call.inputs[0].shape()}, call.inputs[0].data};
    const TensorView out{{DType::kFloat16, call.outputs[0].shape()}, call.outputs[0].data};
    static_cast<void>(op.evaluate({&in, 1}, {&out, 1}));
  }};
}

}  // namespace

bool has_half_depthwise(const ops::Window& window, const Shape& kernel) {
  return kernel.size() == 2 && kernel[0] == kernel[1] && (kernel[0] == 3 || kernel[0] == 5 || kernel[0] == 7) &&
         window.dilation.all_are(1) && window.stride[1] <= 2;
}

bool forwards_fp16(const Op& op) {
  const auto* transpose = op.as<ops::Transpose>();
  if (transpose != nullptr) return !transpose->order.empty() && transpose->order.back() == transpose->order.size() - 1;
  return op.as<ops::Reshape>() != nullptr || op.as<ops::Slice>() != nullptr;
}

Result<Kernel> prepare_half(const KernelRequest& request) {
  if (!request.half.computes || request.isa.half_loops == nullptr || !request.is_fp32()) return Kernel();
  if (forwards_fp16(request.op)) return half_movement(request.op);
  const WeightLayout layout = WeightLayout::of(request.op, request.inputs);
  const auto* conv = request.op.as<ops::Conv>();
  if (layout.packing == Packing::kTaps && request.packed_weight != nullptr) {
    // The compiler has checked the window too, but the file is untrusted, and the loop handles no other windows.
    const Shape kernel = ops::spatial_sizes(request.inputs[ops::kWeight].shape, true);
    return has_half_depthwise(conv->window, kernel) ? half_depthwise(request, layout, *conv) : Kernel();
  }
  // With merged groups, only the fp32 kernel keeps a NaN from spreading to the other groups in its panel.
  if (request.half_weight == nullptr || layout.packing != Packing::kPanels || request.merged_groups > 1)
    return Kernel();
  if (const auto* linear = request.op.as<ops::Linear>()) return half_linear(request, layout, linear->activation);
  return conv != nullptr ? half_conv(request, layout, *conv) : Kernel();
}

}  // namespace dragonet::cpu
