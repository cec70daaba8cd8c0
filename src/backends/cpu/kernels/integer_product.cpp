#include "backends/cpu/kernels/integer_product.h"

namespace dragonet::cpu {
namespace {

using ops::CodePanels;
static_assert(CodePanels::kWidth == kPanelWidth);

// The widest tile of any instruction set.
constexpr int64_t kExpandedColumns = 4 * kPanelWidth;

}  // namespace

Grid grid_of(const Encoding& encoding) {
  return {encoding.inverse_scale(), static_cast<float>(-encoding.zero),
          static_cast<float>(encoding.last_code() - encoding.zero)};
}

Encoding encoding_for(const Isa& isa, const Encoding& given, const float* x, int64_t count) {
  if (!given.is_per_call()) return given;
  const Clamp range = isa.extremes(x, count);
  return Encoding::spanning(range.low, range.high, given.bits);
}

IntegerProduct::IntegerProduct(const KernelRequest& request, const ops::IntegerLinear& op, const CodePanels& layout,
                               int64_t segments, int64_t& scratch_bytes)
    : isa_(&request.isa),
      layout_(layout),
      bits_(op.input.bits),
      epilogue_(op.activation, request.isa),
      room_(Scratch<int8_t>::reserve(scratch_bytes, 32 * (layout.padded_depth() + segments * kCodeSlack),
                                     request.threads.count())),
      expanded_(Scratch<int8_t>::reserve(scratch_bytes, layout.bits == 4 ? kExpandedColumns * layout.padded_depth() : 0,
                                         request.threads.count())) {}

IntegerGemm IntegerProduct::part(const KernelCall& call, const void* panels, const Blocking::Block& block,
                                 int64_t first_row) const {
  const int64_t padded = layout_.padded_columns();
  const int64_t stride = layout_.groups * layout_.columns;
  const int64_t at = (first_row + block.row) * stride + block.product * layout_.columns + block.column;
  const float* channels = call.input(2) + block.product * 3 * padded + block.column;
  const float* residual = call.input(ops::kResidual);
  IntegerGemm gemm{{.rows = block.rows,
                    .columns = block.columns,
                    .depth = layout_.depth,
                    .panels = static_cast<const int8_t*>(panels) +
                              (block.product * padded + block.column) / kPanelWidth * layout_.panel_bytes(),
                    .bias = channels + padded,
                    .residual = residual != nullptr ? residual + at : nullptr,
                    .out = call.output() + at,
                    .out_stride = stride}};
  gemm.panel_bytes = layout_.padded_depth() * kPanelWidth;
  gemm.scales = channels;
  gemm.totals = channels + 2 * padded;
  return gemm;
}

void IntegerProduct::multiply(const IntegerGemm& whole, int8_t* expanded) const {
  if (layout_.bits == 8) return isa_->integers->gemm(whole);
  for (int64_t column = 0; column < whole.columns; column += kExpandedColumns) {
    IntegerGemm gemm = whole;
    gemm.columns = std::min(kExpandedColumns, whole.columns - column);
    isa_->expand_nibbles(static_cast<const int8_t*>(whole.panels) + column / kPanelWidth * layout_.panel_bytes(),
                         divide_up(gemm.columns, kPanelWidth) * layout_.padded_depth() / CodePanels::kBlockDepth,
                         expanded);
    gemm.panels = expanded;
    for (const float** part : {&gemm.scales, &gemm.bias, &gemm.totals, &gemm.residual}) {
      if (*part != nullptr) *part += column;
    }
    gemm.out += column;
    isa_->integers->gemm(gemm);
  }
}

Result<Kernel> prepare_fake_quantize(const KernelRequest& request) {
  const auto* op = request.op.as<ops::FakeQuantize>();
  if (op == nullptr || !request.is_fp32()) return Kernel();
  return Kernel{[encoding = op->encoding, threads = request.threads, &isa = request.isa](const KernelCall& call) {
    threads.for_ranges(call.inputs[0].type.elements(), 1, [&](int64_t first, int64_t last, int /*worker*/) {
      isa.round_to_grid(call.input(0) + first, call.output() + first, last - first, grid_of(encoding),
                        static_cast<float>(encoding.scale));
    });
  }};
}

// Each task rounds its own rows.
Result<Kernel> prepare_integer_linear(const KernelRequest& request) {
  const auto* op = request.op.as<ops::IntegerLinear>();
  if (op == nullptr) return Kernel();
  const Shape& in = request.inputs[0].shape;
  const int64_t depth = in.back();
  const Threads threads = request.threads;
  const int64_t row_bytes = depth * request.isa.integers->code_bytes;
  const Blocking blocking(1, in.product() / depth, op->channels, depth / 2, threads.count());
  int64_t bytes = 0;
  const IntegerProduct product(request, *op, op->panels(in), 1, bytes);
  const auto codes =
      Scratch<std::byte>::reserve(bytes, Blocking::kMaxRows * row_bytes + 2 * kCodeSlack, threads.count());

  // A worker's next task mostly has the same rows, and other columns.
  const auto first_rounded = Scratch<int64_t>::reserve(bytes, 1, threads.count());
  const bool keeps_codes = op->input.bits == 8 && !op->input.is_per_call();

  const auto run_block = [=, given = op->input, &isa = request.isa](
                             const KernelCall& call, const Blocking::Block& block, int worker, bool is_rounded) {
    product.run(product.part(call, call.inputs[1].data, block), call, worker,
                [&](IntegerGemm& gemm, Plane plane, auto set_encoding) {
                  const int64_t together = given.is_per_call() ? 1 : block.rows;
                  for (int64_t row = 0; row < block.rows; row += together) {
                    const float* x = call.input(0) + (block.row + row) * depth;
                    const Encoding encoding = encoding_for(isa, given, x, depth);
                    if (!is_rounded)
                      isa.integers->encode(x, codes.in(call, worker) + row * row_bytes, together * depth,
                                           grid_of(encoding), plane.shift);
                    set_encoding(row, encoding);
                  }
                  gemm.a = codes.in(call, worker);
                  gemm.a_stride = depth;
                });
  };
  const auto run = [=](const KernelCall& call) {
    for (int worker = 0; worker < threads.count(); ++worker) *first_rounded.in(call, worker) = -1;
    threads.for_each(blocking.tasks(), [&](int64_t task, int worker) {
      const Blocking::Block block = blocking[task];
      run_block(call, block, worker,
                keeps_codes && std::exchange(*first_rounded.in(call, worker), block.row) == block.row);
    });
  };
  if (in.size() != 4) return Kernel{run, bytes};
  const auto run_rows = [=, width = in[2]](const KernelCall& call, int64_t first, int64_t last, int worker) {
    blocking.for_rows(first * width, last * width,
                      [&](const Blocking::Block& block) { run_block(call, block, worker, false); });
  };
  return Kernel{run, bytes, {run_rows}};
}

}  // namespace dragonet::cpu
