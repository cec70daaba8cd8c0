// Pooling and resizing of channels-last 2-D images.
#include "backends/cpu/kernels/kernel.h"
#include "ops/quantized_tensors.h"
#include "ops/resize.h"

namespace dragonet::cpu {
namespace {

bool takes(const KernelRequest& request, const auto* op) {
  return op != nullptr && op->channels_last && request.outputs[0].dtype == DType::kFloat32 &&
         request.inputs[0].rank() == 4;
}

// Calls `body(call, image, y, first)` for each output row. `image` is the offset of the row's input image, and `first`
// the offset of the row's results.
Kernel for_each_row(const KernelRequest& request, const ops::Pool* pool, int64_t pixel_cost, const auto& body) {
  const Shape out = request.outputs[0].shape;
  const int64_t image_size = request.inputs[0].elements() / out[0];
  const auto run_rows = [=, stride = request.out_stride()](const KernelCall& call, int64_t first, int64_t last,
                                                           int /*worker*/) {
    for (int64_t line = first; line < last; ++line)
      body(call, line / out[1] * image_size, line % out[1], line * out[2] * stride);
  };
  const auto run = [=, threads = request.threads](const KernelCall& call) {
    threads.for_ranges(out[0] * out[1], out[2] * pixel_cost,
                       [&](int64_t first, int64_t last, int worker) { run_rows(call, first, last, worker); });
  };
  return {run, 0, pool != nullptr ? RowKernel::under(pool->window, pool->kernel[0], run_rows) : RowKernel(), true};
}

// A run of neighbouring windows with the same size. Positions and strides count elements.
struct Windows {
  int64_t corner, rows, row_stride, columns, column_stride;
  double divisor;
  int64_t out, pixels = 1, pixel_stride = 0;
};

// Calls `body(call, windows)` for all of a pool's windows.
template <class AnyPool>
Kernel for_each_window(const KernelRequest& request, const AnyPool& op, const auto& body) {
  const Shape in = request.inputs[0].shape;
  const ops::Image::Point size = {1, in[1], in[2]};
  const int64_t taps =
      static_cast<int64_t>(request.op.work(request.inputs, request.outputs)) / request.outputs[0].elements();
  const int64_t cost = 16 + taps * in[3] * size_of(request.inputs[0].dtype) / 4 / kMaxLanes;
  const ops::Pool* sliding = nullptr;
  if constexpr (std::is_same_v<AnyPool, ops::Pool>) sliding = &op;
  return for_each_row(request, sliding, cost,
                      [=, width = request.outputs[0].shape[2], stride = request.out_stride()](
                          const KernelCall& call, int64_t image, int64_t y, int64_t first) {
                        for (int64_t x = 0; x < width;) {
                          const auto [region, divisor] = op.region({0, y, x}, size);
                          const ops::Taps& down = region[1];
                          const ops::Taps& across = region[2];
                          const int64_t corner = down.count() * across.count() > 0
                                                     ? down.position(down.first) * in[2] + across.position(across.first)
                                                     : 0;
                          Windows windows{image + corner * in[3],
                                          down.count(),
                                          down.dilation * in[2] * in[3],
                                          across.count(),
                                          across.dilation * in[3],
                                          divisor,
                                          first + x * stride};
                          if constexpr (std::is_same_v<AnyPool, ops::Pool>) {
                            // The windows that lie wholly inside the row have the same size, so they go together.
                            if (down.count() > 0 && across.count() == op.kernel[1]) {
                              windows.pixel_stride = op.window.stride[1] * in[3];
                              windows.pixels = std::min(
                                  (in[2] - 1 - across.position(across.last - 1)) / op.window.stride[1] + 1, width - x);
                            }
                          }
                          body(call, windows);
                          x += windows.pixels;
                        }
                      });
}

Kernel pool_kernel(const KernelRequest& request, const auto& op) {
  return for_each_window(
      request, op,
      [channels = request.inputs[0].shape[3], max = op.pooling == ops::Pooling::kMax, stride = request.out_stride(),
       &isa = request.isa](const KernelCall& call, const Windows& w) {
        isa.pool({call.input(0) + w.corner, w.rows, w.row_stride, w.columns, w.column_stride, channels, max,
                  static_cast<float>(1 / w.divisor), call.output() + w.out, w.pixels, w.pixel_stride, stride});
      });
}

}  // namespace

Result<Kernel> prepare_pool(const KernelRequest& request) {
  if (const auto* pool = request.op.as<ops::Pool>(); takes(request, pool)) return pool_kernel(request, *pool);
  const auto* pool = request.op.as<ops::AdaptivePool>();
  if (!takes(request, pool)) return Kernel();
  if (!pool->size.all_are(1)) return pool_kernel(request, *pool);
  const Shape& in = request.inputs[0].shape;
  return reduce_columns(request, in[0], in[1] * in[2], in[3], pool->pooling == ops::Pooling::kMax,
                        1 / static_cast<float>(in[1] * in[2]));
}

Result<Kernel> prepare_quantized_pool(const KernelRequest& request) {
  const auto* given = request.op.as<ops::QuantizedPool>();
  if (given == nullptr) return Kernel();
  return for_each_window(request, given->pool,
                         [op = *given, channels = request.inputs[0].shape[3], stride = request.out_stride(),
                          &isa = request.isa](const KernelCall& call, const Windows& w) {
                           isa.pool_quantized({rows_of(call.inputs[0], w.corner, w.pixel_stride, op.input), w.rows,
                                               w.row_stride, w.columns, w.column_stride, channels,
                                               op.pool.pooling == ops::Pooling::kMax, static_cast<float>(w.divisor),
                                               rows_of(call.outputs[0], w.out, stride, op.output), w.pixels});
                         });
}

Result<Kernel> prepare_resize(const KernelRequest& request) {
  const auto* resize = request.op.as<ops::Resize>();
  if (!takes(request, resize)) return Kernel();
  using Blend = ops::Resize::Blend;
  const Shape in = request.inputs[0].shape;
  const int64_t height = resize->size[0];
  // The table holds a Blend for each output row, and then one for each output column.
  DGN_LET(const Buffer table,
          request.memory.allocate((height + resize->size[1]) * static_cast<int64_t>(sizeof(Blend))));
  for (int axis = 0; axis < 2; ++axis) {
    for (int64_t i = 0; i < resize->size[axis]; ++i)
      table.as<Blend>()[axis * height + i] = resize->blend<float>(axis, i, in[axis + 1]);
  }
  return for_each_row(request, nullptr, 16 + in[3] / 2,
                      [=, width = resize->size[1], stride = request.out_stride(), &isa = request.isa](
                          const KernelCall& call, int64_t start, int64_t y, int64_t first) {
                        const float* image = call.input(0) + start;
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
                          isa.blend(pixels.data(), weights.data(), terms, call.output() + first + x * stride, in[3]);
                        }
                      });
}

}  // namespace dragonet::cpu
