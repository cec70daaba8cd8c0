// Linears and convolutions in fp16 arithmetic, between fp32 tensors. Each row of a linear's input, and each image, is
// scaled by a power of two into the range where fp16 neither overflows nor runs out of digits.
#include <cmath>

#include "backends/cpu/kernels/patches.h"
#include "backends/cpu/kernels/winograd.h"
#include "ops/conv.h"

namespace dragonet::cpu {
namespace {

// What `x` is to be divided by.
float scale_of(const Isa& isa, const float* x, int64_t count) {
  const Clamp range = isa.extremes(x, count);
  float largest = std::max(-range.low, range.high);
  if (!std::isfinite(range.low) || !std::isfinite(range.high)) {
    largest = 0;
    for (const float value : std::span(x, count))
      largest = std::isfinite(value) ? std::max(largest, std::fabs(value)) : largest;
  }
  int exponent = 0;
  std::frexp(largest / kMostHalfInput, &exponent);
  return std::ldexp(1.0F, std::max(exponent, -100));
}

Kernel linear_kernel(const KernelRequest& request, const WeightLayout& layout, const Epilogue& epilogue) {
  const Threads threads = request.threads;
  const Blocking blocking(1, request.inputs[0].elements() / layout.depth, layout.columns, layout.depth / 2,
                          threads.count());
  int64_t bytes = 0;
  const auto halves = Scratch<uint16_t>::reserve(bytes, Blocking::kMaxRows * layout.depth, threads.count());
  const auto run = [=, weight = request.half_weight, &isa = request.isa](const KernelCall& call) {
    threads.for_each(blocking.tasks(), [&](int64_t task, int worker) {
      const Blocking::Block block = blocking[task];
      std::array<float, Blocking::kMaxRows> scales;
      for (int64_t row = 0; row < block.rows; ++row) {
        const float* x = call.input(0) + (block.row + row) * layout.depth;
        scales[row] = scale_of(isa, x, layout.depth);
        isa.halves->encode(x, halves.in(call, worker) + row * layout.depth, layout.depth, 1 / scales[row]);
      }
      HalfGemm gemm{LayerProduct(call, layout, weight, epilogue.clamp(), 2).part(block), scales.data()};
      gemm.a = halves.in(call, worker);
      gemm.a_stride = layout.depth;
      isa.halves->gemm(gemm);
      epilogue.finish(gemm);
    });
  };
  return {run, bytes};
}

Result<Kernel> conv_kernel(const KernelRequest& request, const ops::Conv& conv, const WeightLayout& layout) {
  const Threads threads = request.threads;
  const Shape& in = request.inputs[0].shape;
  const Shape& out = request.outputs[0].shape;
  const Shape kernel = ops::spatial_sizes(request.inputs[ops::kWeight].shape, true);
  // Winograd's algorithm needs fp32's digits, and may save more than fp16 does.
  if (conv.groups == 1 && Winograd::choose(request.isa, {conv.window, in, kernel, out}, 0.5)) return Kernel();
  const Epilogue epilogue(conv.activation, request.isa);
  int64_t bytes = 0;
  const Patches patches({conv.window, in, kernel, out, conv.groups, 2}, threads, bytes);
  const auto halves = Scratch<uint16_t>::reserve(bytes, in.product());
  const auto image_scales = Scratch<float>::reserve(bytes, in[0]);
  DGN_LET(const Buffer zeros, request.memory.allocate(patches.depth() * 2));
  const auto run = [=, size = in.product() / in[0], pixels = out.product() / out[0] / out.back(),
                    weight = request.half_weight, &isa = request.isa](const KernelCall& call) {
    for (int64_t image = 0; image < in[0]; ++image) {
      const float* x = call.input(0) + image * size;
      const float scale = image_scales.in(call)[image] = scale_of(isa, x, size);
      threads.for_ranges(size, 1, [&](int64_t first, int64_t last, int /*worker*/) {
        isa.halves->encode(x + first, halves.in(call) + image * size + first, last - first, 1 / scale);
      });
    }
    threads.for_each(patches.tasks(), [&](int64_t index, int worker) {
      const Patches::Task task = patches[index];
      std::array<float, Blocking::kMaxRows> scales;
      HalfGemm gemm{LayerProduct(call, layout, weight, epilogue.clamp(), 2).part(task.block), scales.data()};
      patches.aim(gemm, task, {halves.in(call), zeros.data()}, call, worker);
      for (int64_t row = 0; row < gemm.rows; ++row)
        scales[row] =
            image_scales.in(call)[(task.block.row + (gemm.out_rows != nullptr ? gemm.out_rows[row] : row)) / pixels];
      isa.halves->gemm(gemm);
      epilogue.finish(gemm);
    });
  };
  return Kernel{run, bytes};
}

}  // namespace

Result<Kernel> prepare_half(const KernelRequest& request) {
  const WeightLayout layout = WeightLayout::of(request.op, request.inputs);
  if (request.half_weight == nullptr || request.isa.halves == nullptr || layout.packing != Packing::kPanels)
    return Kernel();
  if (const auto* linear = request.op.as<ops::Linear>())
    return linear_kernel(request, layout, {linear->activation, request.isa});
  const auto* conv = request.op.as<ops::Conv>();
  return conv != nullptr ? conv_kernel(request, *conv, layout) : Kernel();
}

}  // namespace dragonet::cpu
