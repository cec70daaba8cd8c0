#include "backends/cpu/kernels/integer_matmul.h"

#include "ops/quantized_tensors.h"

namespace dragonet::cpu {
namespace {

using ops::QuantizedPanels;
static_assert(QuantizedPanels::kWidth == kPanelWidth && ops::kFlippedSignBit == -kQuantizedByteOffset);

// 4-bit weights are expanded this many columns at a time, which is the widest tile of any instruction set.
constexpr int64_t kExpandedColumns = 4 * kPanelWidth;

}  // namespace

Grid grid_of(const Encoding& encoding) {
  return {encoding.inverse_scale(), static_cast<float>(-encoding.zero),
          static_cast<float>(encoding.max_quantized() - encoding.zero)};
}

Encoding encoding_for(const Isa& isa, const Encoding& given, const TensorView& input, int64_t first, int64_t count) {
  if (!given.is_per_call()) return given;
  const Clamp range = isa.extremes(input.as<float>() + first, count);
  return Encoding::spanning(range.low, range.high, given.bits);
}

void load_operands(const Isa& isa, const TensorView& input, int64_t first, int64_t count, const Encoding& encoding,
                   Plane plane, std::byte* out) {
  if (input.type.dtype == DType::kFloat32)
    return isa.integers->quantize(input.as<float>() + first, out, count, grid_of(encoding), plane.shift);
  isa.integers->widen_quantized(input.as<QuantizedByte>() + first, reinterpret_cast<int16_t*>(out), count,
                                static_cast<int32_t>(encoding.zero));
}

bool reads_input_in_place(const KernelRequest& request) {
  return !request.is_fp32() && request.isa.integers->operand_bytes == 1;
}

LayerResults::LayerResults(const KernelRequest& request, const ops::IntegerLinear& op, const QuantizedPanels& layout)
    : layout_(layout),
      output_(op.output),
      residual_(op.residual),
      out_stride_(request.out_stride()),
      epilogue_(op.activation, request.isa) {}

Scaling LayerResults::from(const KernelCall& call, int64_t row, int64_t group, int64_t column) const {
  const int64_t padded = layout_.padded_columns();
  const int64_t first = row * out_stride_ + group * layout_.columns + column;
  Scaling scaling = epilogue_.scaling();
  scaling.scales = call.input(2) + group * 3 * padded + column;
  scaling.bias = scaling.scales + padded;
  scaling.totals = scaling.bias + padded;
  scaling.out = rows_of(call.outputs[0], first, out_stride_, output_);
  if (call.inputs.size() > ops::kResidual)
    scaling.residual = rows_of(call.inputs[ops::kResidual], first, out_stride_, residual_);
  return scaling;
}

IntegerMatmul::IntegerMatmul(const KernelRequest& request, const ops::IntegerLinear& op, const QuantizedPanels& layout,
                             int64_t segments, int64_t& scratch_bytes)
    : isa_(&request.isa),
      layout_(layout),
      bits_(op.input.bits),
      results_(request, op, layout),
      buffer_(Scratch<int8_t>::reserve(scratch_bytes, kRepackBytes * (layout.padded_depth() + segments * kOverread),
                                       request.threads.count())),
      expanded_(Scratch<int8_t>::reserve(scratch_bytes, layout.bits == 4 ? kExpandedColumns * layout.padded_depth() : 0,
                                         request.threads.count())) {}

IntegerGemm IntegerMatmul::part(const KernelCall& call, const void* panels, const Blocking::Block& block,
                                int64_t first_row) const {
  const int64_t first_panel = (block.matmul * layout_.padded_columns() + block.column) / kPanelWidth;
  return {{.rows = block.rows,
           .columns = block.columns,
           .depth = layout_.depth,
           .panels = static_cast<const int8_t*>(panels) + first_panel * layout_.panel_bytes()},
          layout_.padded_depth() * kPanelWidth,
          results_.from(call, first_row + block.row, block.matmul, block.column),
          isa_->scale};
}

void IntegerMatmul::multiply(IntegerGemm gemm, bool is_last_plane, int8_t* expanded) const {
  Scaling& results = gemm.results;
  if (!is_last_plane) {
    results.clamp = {};
    results.activate = nullptr;
  }
  if (layout_.bits == 8) return isa_->integers->gemm(gemm);
  const auto* const nibbles = static_cast<const int8_t*>(std::exchange(gemm.panels, expanded));
  for (int64_t column = 0, columns = gemm.columns; column < columns; column += kExpandedColumns) {
    if (column > 0) {
      for (const float** part : {&results.scales, &results.bias, &results.totals}) {
        if (*part != nullptr) *part += kExpandedColumns;
      }
      for (Rows* rows : {&results.residual, &results.out}) {
        if (rows->data != nullptr)
          rows->data = static_cast<std::byte*>(rows->data) + kExpandedColumns * (rows->scale != 0 ? 1 : 4);
      }
    }
    gemm.columns = std::min(kExpandedColumns, columns - column);
    isa_->expand_nibbles(nibbles + column / kPanelWidth * layout_.panel_bytes(),
                         divide_up(gemm.columns, kPanelWidth) * layout_.padded_depth() / QuantizedPanels::kBlockDepth,
                         expanded);
    isa_->integers->gemm(gemm);
  }
}

// Each task quantizes its own rows, unless the input is already quantized.
Result<Kernel> prepare_integer_linear(const KernelRequest& request) {
  const auto* op = request.op.as<ops::IntegerLinear>();
  if (op == nullptr) return Kernel();
  const Shape& in = request.inputs[0].shape;
  const int64_t depth = in.back();
  const Threads threads = request.threads;
  const int64_t row_bytes = depth * request.isa.integers->operand_bytes;
  const Blocking blocking(1, in.product() / depth, op->channels, depth / 2, threads.count());
  int64_t bytes = 0;
  const IntegerMatmul matmul(request, *op, op->panels(in), 1, bytes);
  const bool in_place = reads_input_in_place(request);
  const auto quantized = Scratch<std::byte>::reserve(
      bytes, in_place ? 0 : Blocking::kMaxRows * row_bytes + 2 * kOverread, threads.count());

  // A worker's next task mostly has the same rows with other columns. So it remembers which rows it quantized last.
  const auto quantized_row = Scratch<int64_t>::reserve(bytes, 1, threads.count());
  const bool reuses_rows = !in_place && op->input.bits == 8 && !op->input.is_per_call();

  const auto run_block = [=, given = op->input, &isa = request.isa](
                             const KernelCall& call, const Blocking::Block& block, int worker, bool is_quantized) {
    matmul.run(matmul.part(call, call.inputs[1].data, block), call, worker,
               [&](IntegerGemm& gemm, Plane plane, auto set_encoding) {
                 const int64_t together = given.is_per_call() ? 1 : block.rows;
                 for (int64_t row = 0; row < block.rows; row += together) {
                   const int64_t first = (block.row + row) * depth;
                   const Encoding encoding = encoding_for(isa, given, call.inputs[0], first, depth);
                   if (!is_quantized && !in_place)
                     load_operands(isa, call.inputs[0], first, together * depth, encoding, plane,
                                   quantized.in(call, worker) + row * row_bytes);
                   set_encoding(row, encoding);
                 }
                 gemm.a = in_place ? call.inputs[0].data + block.row * depth : quantized.in(call, worker);
                 gemm.a_stride = depth;
               });
  };
  const auto run = [=](const KernelCall& call) {
    for (int worker = 0; worker < threads.count() && reuses_rows; ++worker) *quantized_row.in(call, worker) = -1;
    threads.for_each(blocking.tasks(), [&](int64_t task, int worker) {
      const Blocking::Block block = blocking[task];
      run_block(call, block, worker,
                reuses_rows && std::exchange(*quantized_row.in(call, worker), block.row) == block.row);
    });
  };
  if (in.size() != 4) return Kernel{run, bytes, {}, true};
  const auto run_rows = [=, width = in[2]](const KernelCall& call, int64_t first, int64_t last, int worker) {
    blocking.for_rows(first * width, last * width,
                      [&](const Blocking::Block& block) { run_block(call, block, worker, false); });
  };
  return Kernel{run, bytes, {run_rows}, true};
}

}  // namespace dragonet::cpu
