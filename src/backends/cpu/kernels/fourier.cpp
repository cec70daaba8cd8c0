#include "backends/cpu/kernels/kernel.h"
#include "ops/fourier_plan.h"

namespace dragonet::cpu {
namespace {

template <class T>
Result<Kernel> transform_tiles(const KernelRequest& request, const ops::FourierLines& lines) {
  DGN_LET(const auto plan, ops::FourierPlan<T>::make(lines, request.memory));
  Kernel kernel;
  // A single tile runs on the calling thread, so it needs only one worker's scratch, which is large for a long signal.
  const int workers = plan.tiles() > 1 ? request.threads.count() : 1;
  const auto scratch = Scratch<T>::reserve(kernel.scratch_bytes, plan.scratch_elements(), workers);
  kernel.run = [=, threads = request.threads](const KernelCall& call) {
    threads.for_ranges(plan.tiles(), 2 * plan.scratch_elements(), [&](int64_t first, int64_t last, int worker) {
      for (int64_t tile = first; tile < last; ++tile)
        plan.run(tile, call.inputs, call.outputs[0], scratch.in(call, worker));
    });
  };
  return kernel;
}

}  // namespace

Result<Kernel> prepare_fourier(const KernelRequest& request) {
  const auto* fft = request.op.as<ops::Fft>();
  const auto* stft = request.op.as<ops::Stft>();
  if (fft == nullptr && stft == nullptr) return Kernel();
  const Shape& shape = request.inputs[0].shape;
  const ops::FourierLines lines =
      fft != nullptr ? ops::lines_of(*fft, shape) : ops::lines_of(*stft, shape, request.inputs[1].shape[0]);
  return request.is_fp32() ? transform_tiles<float>(request, lines) : transform_tiles<double>(request, lines);
}

}  // namespace dragonet::cpu
