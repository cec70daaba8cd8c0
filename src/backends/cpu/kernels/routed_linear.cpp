// Linear layers in which each row chooses an expert. The rows are sorted by expert, so each chosen weight is read once
// for all its rows, and the other weights are never touched.
#include "backends/cpu/kernels/kernel.h"
#include "ops/quantized.h"

namespace dragonet::cpu {
namespace {

// A batch of rows that chose the same expert: `count` of the sorted rows, from `first` on.
struct RowBatch {
  int64_t expert, first, count;
};

// Sorts the rows by expert, and divides the matmuls among threads. The float and the quantized kernel share it.
class Router {
 public:
  Router(const KernelRequest& request, int64_t experts, int64_t& scratch_bytes)
      : threads_(request.threads),
        experts_(experts),
        rows_(request.inputs[0].shape[0]),
        depth_(request.inputs[0].shape[1]),
        columns_(request.outputs[0].shape[1]),
        places_(Scratch<int64_t>::reserve(scratch_bytes, experts)),
        order_(Scratch<int64_t>::reserve(scratch_bytes, rows_)),
        batches_(Scratch<RowBatch>::reserve(scratch_bytes, rows_)) {}

  // The choices must have passed `expect_choices`.
  std::span<const RowBatch> sort(const KernelCall& call) const {
    const int64_t* choices = call.inputs[ops::kChoices].as<int64_t>();
    int64_t* places = places_.in(call);
    std::fill_n(places, experts_, 0);
    for (int64_t row = 0; row < rows_; ++row) ++places[choices[row]];
    RowBatch* next = batches_.in(call);
    for (int64_t expert = 0, end = 0; expert < experts_; ++expert) {
      end += std::exchange(places[expert], end);
      for (int64_t first = places[expert]; first < end; first += kMostBlockRows)
        *next++ = {expert, first, std::min(kMostBlockRows, end - first)};
    }
    for (int64_t row = 0; row < rows_; ++row) order_.in(call)[places[choices[row]]++] = row;
    return {batches_.in(call), next};
  }

  // Returns row `index` of the sorted input.
  const float* row(const KernelCall& call, int64_t index) const {
    return call.input(0) + order_.in(call)[index] * depth_;
  }

  // Calls `multiply(batch, column, gemm)` for ranges of each batch's panels. Only the sizes and outputs of `gemm` are
  // set.
  void for_matmuls(const KernelCall& call, std::span<const RowBatch> batches, const auto& multiply) const {
    const int64_t panels = divide_up(columns_, kPanelWidth);
    const int64_t cost = (rows_ / std::ssize(batches) + 3) * depth_;
    threads_.for_ranges(std::ssize(batches) * panels, cost, [&](int64_t first, int64_t last, int /*worker*/) {
      for (int64_t taken = 0; first < last; first += taken) {
        taken = std::min(last - first, panels - first % panels);
        const RowBatch& batch = batches[first / panels];
        const int64_t column = first % panels * kPanelWidth;
        const int64_t* rows = order_.in(call) + batch.first;
        // A single row needs no `out_rows`, and the fp32 matmul has a faster loop without them.
        const bool is_alone = batch.count == 1;
        multiply(batch, column,
                 Gemm{.rows = batch.count,
                      .columns = std::min(taken * kPanelWidth, columns_ - column),
                      .depth = depth_,
                      .out = call.output() + (is_alone ? *rows * columns_ : 0) + column,
                      .out_stride = columns_,
                      .out_rows = is_alone ? nullptr : rows});
      }
    });
  }

 private:
  Threads threads_;
  int64_t experts_, rows_, depth_, columns_;
  Scratch<int64_t> places_, order_;
  Scratch<RowBatch> batches_;
};

template <class Routed>
Status check_choices(const Op& op, Views inputs) {
  return ops::expect_choices(inputs[ops::kChoices], op.as<Routed>()->experts);
}

}  // namespace

Result<Kernel> prepare_routed_linear(const KernelRequest& request) {
  const WeightLayout layout = WeightLayout::of(request.op, request.inputs);
  if (request.op.as<ops::RoutedLinear>() == nullptr || layout.packing != Packing::kPanels) return Kernel();
  int64_t bytes = 0;
  const Router router(request, layout.groups, bytes);
  const PackedWeight weight(request, layout, bytes);
  const int64_t rows = request.inputs[0].shape[0];
  const auto starts = Scratch<const void*>::reserve(bytes, rows);
  const auto run = [=, &isa = request.isa](const KernelCall& call) {
    const float* panels = weight.get(call);
    const std::span<const RowBatch> batches = router.sort(call);
    for (int64_t i = 0; i < rows; ++i) starts.in(call)[i] = router.row(call, i);
    router.for_matmuls(call, batches, [&](const RowBatch& batch, int64_t column, Gemm gemm) {
      gemm.gather = starts.in(call) + batch.first;
      gemm.panels = panels + batch.expert * panel_floats(layout.depth, layout.columns) + column * layout.depth;
      gemm.bias = call.input(ops::kBias) + batch.expert * layout.columns + column;
      isa.gemm(gemm);
    });
  };
  return Kernel{.run = run, .scratch_bytes = bytes, .check = check_choices<ops::RoutedLinear>};
}

Result<Kernel> prepare_routed_block_linear(const KernelRequest& request) {
  const auto* op = request.op.as<ops::RoutedBlockLinear>();
  if (op == nullptr) return Kernel();
  const ops::QuantizedPanels layout = op->panels(request.inputs[0].shape);
  const int64_t blocks = layout.depth / ops::QuantizedPanels::kBlockDepth;
  const int64_t rows = request.inputs[0].shape[0];
  int64_t bytes = 0;
  const Router router(request, layout.groups, bytes);
  // Each batch's quantized inputs are contiguous, as [blocks][the batch's rows].
  const auto quantized = Scratch<QuantizedBlock>::reserve(bytes, rows * blocks);
  const auto run = [=, threads = request.threads, &isa = request.isa](const KernelCall& call) {
    const std::span<const RowBatch> batches = router.sort(call);
    const int64_t cost = rows / std::ssize(batches) * layout.depth;
    threads.for_ranges(std::ssize(batches), cost, [&](int64_t first, int64_t last, int /*worker*/) {
      for (const RowBatch& batch : batches.subspan(first, last - first)) {
        for (int64_t i = 0; i < batch.count; ++i)
          isa.quantize_blocks(router.row(call, batch.first + i), quantized.in(call) + batch.first * blocks + i, blocks,
                              batch.count);
      }
    });
    const int64_t padded = layout.padded_columns();
    router.for_matmuls(call, batches, [&](const RowBatch& batch, int64_t column, Gemm gemm) {
      const float* scales = call.input(ops::kBias) + batch.expert * 3 * padded + column;
      gemm.a = quantized.in(call) + batch.first * blocks;
      gemm.a_stride = batch.count;
      gemm.panels =
          call.inputs[ops::kWeight].data + (batch.expert * padded + column) / kPanelWidth * layout.panel_bytes();
      gemm.bias = scales + padded;
      isa.block_gemm({gemm, layout.bits, layout.panel_bytes(), scales});
    });
  };
  return Kernel{.run = run, .scratch_bytes = bytes, .check = check_choices<ops::RoutedBlockLinear>};
}

}  // namespace dragonet::cpu
