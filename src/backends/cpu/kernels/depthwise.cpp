#include "backends/cpu/kernels/integer_matmul.h"
#include "ops/conv.h"

namespace dragonet::cpu {

Result<Kernel> prepare_depthwise(const KernelRequest& request) {
  const WeightLayout layout = WeightLayout::of(request.op, request.inputs);
  if (layout.packing != Packing::kTaps) return Kernel();
  const ops::Conv& conv = *request.op.as<ops::Conv>();
  const ops::Window window = conv.window;
  const Shape in = request.inputs[0].shape;
  const Shape kernel = request.inputs[ops::kWeight].shape;
  const Shape out = request.outputs[0].shape;
  const Epilogue epilogue(conv.activation, request.isa);
  const BinaryLoop add = request.isa.binary("add");
  int64_t bytes = 0;
  const PackedWeight weight(request, layout, bytes);

  const int64_t channels = in[3];
  const int64_t row_floats = out[2] * channels;

  const auto run_rows = [=, &isa = request.isa](const KernelCall& call, int64_t first, int64_t last, int /*worker*/) {
    const float* residual = call.input(ops::kResidual);
    for (int64_t line = first; line < last; ++line) {
      const ops::Taps taps = window.taps(0, line % out[1], kernel[1], in[1]);
      const int64_t top = taps.count() > 0 ? taps.position(taps.first) : 0;
      float* result = call.output() + line * row_floats;
      isa.depthwise({.in = call.input(0) + (line / out[1] * in[1] + top) * in[2] * channels,
                     .in_row_stride = taps.dilation * in[2] * channels,
                     .in_width = in[2],
                     .weights = weight.in(call) + std::min(taps.first, kernel[1]) * kernel[2] * channels,
                     .kernel_rows = taps.count(),
                     .kernel_width = kernel[2],
                     .stride = window.stride[1],
                     .dilation = window.dilation[1],
                     .padding = window.pad_before[1],
                     .channels = channels,
                     .bias = call.input(ops::kBias),
                     .out = result,
                     .out_width = out[2],
                     .clamp = residual == nullptr ? epilogue.clamp() : Clamp()});
      if (residual != nullptr) add({result, residual + line * row_floats, 1, 1, result, row_floats, epilogue.clamp()});
      epilogue.finish(result, 1, row_floats, row_floats);
    }
  };
  const auto run = [=, threads = request.threads](const KernelCall& call) {
    weight.get(call);
    threads.for_ranges(out[0] * out[1], row_floats * layout.depth / kMaxLanes,
                       [&](int64_t first, int64_t last, int worker) { run_rows(call, first, last, worker); });
  };
  return Kernel{run, bytes,
                request.packed_weight != nullptr ? RowKernel::under(window, kernel[1], run_rows) : RowKernel()};
}

Result<Kernel> prepare_integer_depthwise(const KernelRequest& request) {
  const auto* op = request.op.as<ops::IntegerDepthwise>();
  if (op == nullptr) return Kernel();
  const Shape out = request.outputs[0].shape;
  const auto axis = [&](int index) {
    return IntegerDepthwise::Axis{request.inputs[0].shape[index + 1],
                                  out[index + 1],
                                  op->kernel[index],
                                  op->window.stride[index],
                                  op->window.dilation[index],
                                  op->window.pad_before[index]};
  };
  const IntegerDepthwise geometry{.down = axis(0),
                                  .across = axis(1),
                                  .channels = out[3],
                                  .panel_bytes = op->panels().panel_bytes(),
                                  .scale = request.isa.scale};
  int64_t bytes = 0;
  const auto buffer = Scratch<std::byte>::reserve(bytes, geometry.buffer_bytes(), request.threads.count());

  const auto run_rows = [=, results = LayerResults(request, *op, op->panels()),
                         scale = static_cast<float>(op->input.scale),
                         zero = static_cast<int32_t>(op->input.zero) + kQuantizedByteOffset,
                         &isa = request.isa](const KernelCall& call, int64_t first, int64_t last, int worker) {
    IntegerDepthwise layer = geometry;
    layer.images = call.inputs[0].as<QuantizedByte>();
    layer.first = first * out[2];
    layer.last = last * out[2];
    layer.panels = call.inputs[ops::kWeight].as<int8_t>();
    layer.buffer = buffer.in(call, worker);
    layer.results = results.from(call, 0, 0, 0);
    layer.results.row_scales = &scale;
    layer.results.row_zeros = &zero;
    isa.integers->depthwise(layer);
  };
  const auto run = [=, taps = op->panels().depth, threads = request.threads](const KernelCall& call) {
    threads.for_ranges(out[0] * out[1], out[2] * out[3] * taps / 4 / kMaxLanes,
                       [&](int64_t first, int64_t last, int worker) { run_rows(call, first, last, worker); });
  };
  return Kernel{run, bytes, RowKernel::under(op->window, op->kernel[0], run_rows), true};
}

}  // namespace dragonet::cpu
