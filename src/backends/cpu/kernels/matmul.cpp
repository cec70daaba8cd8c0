#include "ops/matmul.h"

#include "backends/cpu/kernels/blocking.h"
#include "base/strided.h"

namespace dragonet::cpu {

Result<Kernel> prepare_linear(const KernelRequest& request) {
  const auto* linear = request.op.as<ops::Linear>();
  const WeightLayout layout = WeightLayout::of(request.op, request.inputs);
  if (linear == nullptr || layout.packing != Packing::kPanels) return Kernel();
  const Threads threads = request.threads;
  const Blocking blocking(1, request.inputs[0].elements() / layout.depth, layout.columns, layout.depth,
                          threads.count());
  const Epilogue epilogue(linear->activation, request.isa);
  int64_t bytes = 0;
  const PackedWeight weight(request, layout, bytes);

  const auto run_block = [=, &isa = request.isa](const KernelCall& call, const Blocking::Block& block) {
    Gemm gemm = LayerMatmul(call, layout, weight.in(call), epilogue.clamp()).part(block);
    gemm.a = call.input(0) + block.row * layout.depth;
    gemm.a_stride = layout.depth;
    isa.gemm(gemm);
    epilogue.finish(gemm);
  };
  const auto run = [=](const KernelCall& call) {
    weight.get(call);
    threads.for_each(blocking.tasks(), [&](int64_t task, int /*worker*/) { run_block(call, blocking[task]); });
  };
  const Shape& in = request.inputs[0].shape;
  if (in.size() != 4 || request.packed_weight == nullptr) return Kernel{run, bytes};
  const auto run_rows = [=, width = in[2]](const KernelCall& call, int64_t first, int64_t last, int /*worker*/) {
    blocking.for_rows(first * width, last * width, [&](const Blocking::Block& block) { run_block(call, block); });
  };
  return Kernel{run, bytes, {run_rows}};
}

Result<Kernel> prepare_matmul(const KernelRequest& request) {
  if (request.op.as<ops::MatMul>() == nullptr || !request.is_fp32()) return Kernel();
  const Threads threads = request.threads;
  const Shape& out = request.outputs[0].shape;
  const int batch_rank = out.size() - 2;
  const auto batch_strides = [&](const Shape& shape) {
    return broadcast_strides(shape.slice(0, shape.size() - 2), batch_rank);
  };
  const Walk<2> batches(out.slice(0, batch_rank),
                        {batch_strides(request.inputs[0].shape), batch_strides(request.inputs[1].shape)});
  const int64_t rows = out[batch_rank];
  const int64_t columns = out.back();
  const int64_t depth = request.inputs[0].shape.back();
  const int64_t matrices = request.inputs[1].elements() / (depth * columns);
  const int64_t matrix_floats = panel_floats(depth, columns);
  const Blocking blocking(batches.count(), rows, columns, depth, threads.count());
  int64_t bytes = 0;
  const auto panels = Scratch<float>::reserve(bytes, matrices * matrix_floats);

  const auto run = [=, &isa = request.isa](const KernelCall& call) {
    threads.for_ranges(matrices, matrix_floats / kMaxLanes, [&](int64_t first, int64_t last, int /*worker*/) {
      for (int64_t i = first; i < last; ++i) {
        pack_panels(isa, {call.input(1) + i * depth * columns, depth, columns, columns, 1},
                    panels.in(call) + i * matrix_floats);
      }
    });
    threads.for_each(blocking.tasks(), [&](int64_t task, int /*worker*/) {
      const Blocking::Block block = blocking[task];
      Walk<2> batch = batches;
      batch.seek(block.matmul);
      isa.gemm({.rows = block.rows,
                .columns = block.columns,
                .depth = depth,
                .a = call.input(0) + (batch[0] * rows + block.row) * depth,
                .a_stride = depth,
                .panels = panels.in(call) + batch[1] * matrix_floats + block.column * depth,
                .out = call.output() + (block.matmul * rows + block.row) * columns + block.column,
                .out_stride = columns});
    });
  };
  return Kernel{run, bytes};
}

}  // namespace dragonet::cpu
