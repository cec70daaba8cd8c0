// Pooling and resizing of flat, channels-last images.
#include "backends/cpu/kernels/kernel.h"
#include "ops/pool.h"
#include "ops/resize.h"

namespace dragonet::cpu {
namespace {

bool takes(const KernelRequest& request, const auto* op) {
  return op != nullptr && op->channels_last && request.outputs[0].dtype == DType::kFloat32 &&
         request.inputs[0].rank() == 4;
}

// Calls `body(image, y, results)` for each output row, with the start of its input image.
Kernel for_each_row(const KernelRequest& request, int64_t pixel_cost, const auto& body) {
  const Shape out = request.outputs[0].shape;
  const int64_t image_floats = request.inputs[0].elements() / out[0];
  const auto run_rows = [=](const KernelCall& call, int64_t first, int64_t last, int /*worker*/) {
    for (int64_t line = first; line < last; ++line) {
      const float* image = call.input(0) + line / out[1] * image_floats;
      body(image, line % out[1], call.output() + line * out[2] * out[3]);
    }
  };
  const auto run = [=, threads = request.threads](const KernelCall& call) {
    threads.for_ranges(out[0] * out[1], out[2] * pixel_cost,
                       [&](int64_t first, int64_t last, int worker) { run_rows(call, first, last, worker); });
  };
  const auto* pool = request.op.as<ops::Pool>();
  return {run, 0, pool != nullptr ? RowKernel::under(pool->window, pool->kernel[0], run_rows) : RowKernel()};
}

template <class AnyPool>
Kernel pool_kernel(const KernelRequest& request, const AnyPool& op) {
  const Shape in = request.inputs[0].shape;
  const ops::Image::Point size = {1, in[1], in[2]};
  const int64_t cost = 32 + static_cast<int64_t>(request.op.work(request.inputs, request.outputs)) /
                                request.outputs[0].elements() * in[3] / kMaxLanes;
  const int64_t width = request.outputs[0].shape[2];
  return for_each_row(request, cost, [=, &isa = request.isa](const float* image, int64_t y, float* results) {
    for (int64_t x = 0; x < width;) {
      const auto [taps, divisor] = op.region({0, y, x}, size);
      const ops::Taps& down = taps[1];
      const ops::Taps& across = taps[2];
      const int64_t corner =
          down.count() * across.count() > 0 ? down.position(down.first) * in[2] + across.position(across.first) : 0;
      PoolWindow window{
          image + corner * in[3],  down.count(), down.dilation * in[2] * in[3],    across.count(),
          across.dilation * in[3], in[3],        op.pooling == ops::Pooling::kMax, static_cast<float>(1 / divisor),
          results + x * in[3]};
      if constexpr (std::is_same_v<AnyPool, ops::Pool>) {
        // The windows that lie wholly inside the row are all alike.
        if (down.count() > 0 && across.count() == op.kernel[1]) {
          window.pixel_step = op.window.stride[1] * in[3];
          window.pixels = std::min((in[2] - 1 - across.position(across.last - 1)) / op.window.stride[1] + 1, width - x);
        }
      }
      isa.pool(window);
      x += window.pixels;
    }
  });
}

}  // namespace

Result<Kernel> prepare_pool(const KernelRequest& request) {
  if (const auto* pool = request.op.as<ops::Pool>(); takes(request, pool)) return pool_kernel(request, *pool);
  if (const auto* pool = request.op.as<ops::AdaptivePool>(); takes(request, pool)) return pool_kernel(request, *pool);
  return Kernel();
}

Result<Kernel> prepare_resize(const KernelRequest& request) {
  const auto* resize = request.op.as<ops::Resize>();
  if (!takes(request, resize)) return Kernel();
  using Blend = ops::Resize::Blend;
  const Shape in = request.inputs[0].shape;
  const int64_t height = resize->size[0];
  // Those of the rows, then those of the columns.
  DGN_LET(const Buffer table,
          request.memory.allocate((height + resize->size[1]) * static_cast<int64_t>(sizeof(Blend))));
  for (int axis = 0; axis < 2; ++axis) {
    for (int64_t i = 0; i < resize->size[axis]; ++i)
      table.as<Blend>()[axis * height + i] = resize->blend<float>(axis, i, in[axis + 1]);
  }
  return for_each_row(request, 16 + in[3] / 2,
                      [=, width = resize->size[1], &isa = request.isa](const float* image, int64_t y, float* results) {
                        const Blend& down = table.as<Blend>()[y];
                        for (int64_t x = 0; x < width; ++x) {
                          const Blend& across = table.as<Blend>()[height + x];
                          std::array<const float*, 16> pixels;
                          std::array<float, 16> weights;
                          int terms = 0;
                          for (int i = 0; i < down.count; ++i) {
                            for (int j = 0; j < across.count; ++j, ++terms) {
                              pixels[terms] = image + (down.position[i] * in[2] + across.position[j]) * in[3];
                              weights[terms] = static_cast<float>(down.weight[i] * across.weight[j]);
                            }
                          }
                          isa.blend(pixels.data(), weights.data(), terms, results + x * in[3], in[3]);
                        }
                      });
}

}  // namespace dragonet::cpu
