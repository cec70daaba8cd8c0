// Kernels that quantize, dequantize and rescale tensors.
#include "backends/cpu/kernels/integer_matmul.h"
#include "ops/quantized_tensors.h"

namespace dragonet::cpu {
namespace {

// The scaling loop goes down the columns, so it gets only as many rows at a time as stay in the L1 cache.
int64_t rows_at_a_time(int64_t columns) { return std::clamp<int64_t>(8192 / columns, 8, 128); }

// Calls `body(call, first, last)` for ranges of the result's rows, which are an image's pixels.
Kernel for_pixels(const KernelRequest& request, const auto& body) {
  const Shape& out = request.outputs[0].shape;
  const int64_t columns = out.empty() ? 1 : out.back();
  Kernel kernel{[=, rows = out.product() / columns, threads = request.threads](const KernelCall& call) {
    threads.for_ranges(rows, 1 + columns / kMaxLanes,
                       [&](int64_t first, int64_t last, int /*worker*/) { body(call, first, last); });
  }};
  kernel.honours_stride = true;
  if (out.size() == 4) {
    kernel.rows.run = [=, width = out[2]](const KernelCall& call, int64_t first, int64_t last, int /*worker*/) {
      body(call, first * width, last * width);
    };
  }
  return kernel;
}

}  // namespace

Result<Kernel> prepare_fake_quantize(const KernelRequest& request) {
  const auto* op = request.op.as<ops::FakeQuantize>();
  if (op == nullptr || !request.is_fp32()) return Kernel();
  return Kernel{[encoding = op->encoding, threads = request.threads, &isa = request.isa](const KernelCall& call) {
    threads.for_ranges(call.inputs[0].type.elements(), 1, [&](int64_t first, int64_t last, int /*worker*/) {
      isa.fake_quantize(call.input(0) + first, call.output() + first, last - first, grid_of(encoding),
                        static_cast<float>(encoding.scale));
    });
  }};
}

Result<Kernel> prepare_requantize(const KernelRequest& request) {
  const auto* given = request.op.as<ops::Requantize>();
  if (given == nullptr) return Kernel();
  const Shape& shape = request.inputs[0].shape;
  const int64_t columns = shape.empty() ? 1 : shape.back();
  return for_pixels(request, [=, op = *given, stride = request.joined_stride, &isa = request.isa](
                                 const KernelCall& call, int64_t first, int64_t last) {
    const auto convert = [&](int64_t from, int64_t to, int64_t rows, int64_t width, int64_t out_stride) {
      const Scaling scaling{.out = rows_of(call.outputs[0], to, out_stride, op.output)};
      for (int64_t row = 0, step = rows_at_a_time(width); row < rows; row += step)
        isa.scale(scaling, {rows_of(call.inputs[0], from + row * width, width, op.input), row,
                            std::min(step, rows - row), 0, width});
    };
    if (stride != 0) return convert(first * columns, first * stride, last - first, columns, stride);
    // The rows are contiguous, so they are regrouped into rows of whole vectors.
    constexpr int64_t kWidth = 64;
    const int64_t count = (last - first) * columns;
    const int64_t rest = last * columns - count % kWidth;
    convert(first * columns, first * columns, count / kWidth, kWidth, kWidth);
    if (count % kWidth > 0) convert(rest, rest, 1, count % kWidth, 0);
  });
}

Result<Kernel> prepare_scale_channels(const KernelRequest& request) {
  const auto* op = request.op.as<ops::ScaleChannels>();
  if (op == nullptr) return Kernel();
  const Shape& out = request.outputs[0].shape;
  return for_pixels(request, [pixels = out[1] * out[2], channels = out[3], stride = request.out_stride(),
                              output = op->output, epilogue = Epilogue(op->activation, request.isa),
                              &isa = request.isa](const KernelCall& call, int64_t first, int64_t last) {
    const size_t parts = call.inputs.size() - 2;
    Scaling scaling = epilogue.scaling();
    scaling.bias = call.input(parts + 1);
    scaling.out = rows_of(call.outputs[0], 0, stride, output);
    for (int64_t row = first, rows = 0; row < last; row += rows) {
      rows = std::min({rows_at_a_time(channels / static_cast<int64_t>(parts)), last - row, pixels - row % pixels});
      scaling.scales = call.input(parts) + row / pixels % call.inputs[parts].shape()[0] * channels;
      int64_t column = 0;
      for (const TensorView& part : call.inputs.first(parts)) {
        const int64_t width = part.shape()[3];
        isa.scale(scaling, {rows_of(part, row * width, width), row, rows, column, width});
        column += width;
      }
    }
  });
}

}  // namespace dragonet::cpu
