// Direct convolution in fp32.
#include "ops/conv.h"

#include "backends/cpu/kernels/patches.h"

namespace dragonet::cpu {

Result<Kernel> prepare_conv(const KernelRequest& request) {
  const auto* conv = request.op.as<ops::Conv>();
  const WeightLayout layout = WeightLayout::of(request.op, request.inputs);
  if (conv == nullptr || layout.packing != Packing::kPanels) return Kernel();
  const Threads threads = request.threads;
  const Shape& in = request.inputs[0].shape;
  const Shape& out = request.outputs[0].shape;
  const Shape kernel = ops::spatial_sizes(request.inputs[ops::kWeight].shape, true);
  const bool pointwise = kernel.all_are(1) && conv->window.stride.all_are(1) &&
                         ops::spatial_sizes(in, true) == ops::spatial_sizes(out, true);
  const Epilogue epilogue(conv->activation, request.isa);
  int64_t bytes = 0;
  const PackedWeight weight(request, layout, bytes);
  const Patches patches({conv->window, in, kernel, out, conv->groups}, threads, bytes);
  DGN_LET(const Buffer zeros, request.memory.allocate(pointwise ? 0 : patches.depth() * 4));

  const auto run_task = [=, channels = in.back(), &isa = request.isa](const KernelCall& call, const Patches::Task& task,
                                                                      int worker) {
    const Blocking::Block& block = task.block;
    Gemm gemm = LayerProduct(call, layout, weight.in(call), epilogue.clamp()).part(block);
    if (pointwise) {
      gemm.a = call.input(0) + block.row * channels + block.product * layout.depth;
      gemm.a_stride = channels;
    } else {
      patches.aim(gemm, task, {call.input(0), zeros.data()}, call, worker);
    }
    isa.gemm(gemm);
    epilogue.finish(gemm);
  };
  const auto run = [=](const KernelCall& call) {
    weight.get(call);
    threads.for_each(patches.tasks(), [&](int64_t task, int worker) { run_task(call, patches[task], worker); });
  };
  return Kernel{run, bytes, request.packed_weight != nullptr ? patches.by_rows(run_task) : RowKernel()};
}

}  // namespace dragonet::cpu
