#include "backends/cpu/kernels/kernel.h"
#include "ops/quantized.h"

namespace dragonet::cpu {

// Rows are taken kMostBlockRows at a time, and quantized once. Each task then multiplies all of them by some panels.
Result<Kernel> prepare_block_linear(const KernelRequest& request) {
  const auto* op = request.op.as<ops::BlockLinear>();
  if (op == nullptr) return Kernel();
  const ops::QuantizedPanels layout = op->panels(request.inputs[0].shape);
  const int64_t rows = request.inputs[0].elements() / layout.depth;
  const int64_t blocks = layout.depth / ops::QuantizedPanels::kBlockDepth;
  int64_t bytes = 0;
  const auto quantized = Scratch<QuantizedBlock>::reserve(bytes, std::min(rows, kMostBlockRows) * blocks);
  const Epilogue epilogue(op->activation, request.isa);
  const auto run = [=, threads = request.threads, &isa = request.isa](const KernelCall& call) {
    for (int64_t row = 0; row < rows; row += kMostBlockRows) {
      const int64_t count = std::min(kMostBlockRows, rows - row);
      threads.for_ranges(count, layout.depth, [&](int64_t first, int64_t last, int /*worker*/) {
        for (int64_t i = first; i < last; ++i)
          isa.quantize_blocks(call.input(0) + (row + i) * layout.depth, quantized.in(call) + i, blocks, count);
      });
      const int64_t panels = layout.padded_columns() / kPanelWidth;
      // Several rows are fastest on four panels at a time, provided that each thread still gets two such tasks.
      const int64_t unit = count >= 4 && panels >= int64_t{8} * threads.count() ? 4 : 1;
      threads.for_ranges(divide_up(panels, unit), unit * (count + 3) * layout.depth,
                         [&](int64_t first_unit, int64_t last_unit, int /*worker*/) {
                           const int64_t first = first_unit * unit;
                           const int64_t last = last_unit * unit;
                           const int64_t column = first * kPanelWidth;
                           const int64_t at = row * layout.columns + column;
                           const float* residual = call.input(ops::kResidual);
                           const BlockGemm gemm{{.rows = count,
                                                 .columns = std::min(last * kPanelWidth, layout.columns) - column,
                                                 .depth = layout.depth,
                                                 .a = quantized.in(call),
                                                 .a_stride = count,
                                                 .panels = call.inputs[1].data + first * layout.panel_bytes(),
                                                 .bias = call.input(2) + layout.padded_columns() + column,
                                                 .residual = residual != nullptr ? residual + at : nullptr,
                                                 .out = call.output() + at,
                                                 .out_stride = layout.columns,
                                                 .clamp = epilogue.clamp()},
                                                layout.bits,
                                                layout.panel_bytes(),
                                                call.input(2) + column};
                           isa.block_gemm(gemm);
                           epilogue.finish(gemm);
                         });
    }
  };
  return Kernel{run, bytes};
}

}  // namespace dragonet::cpu
