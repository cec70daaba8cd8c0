// Direct convolution in fp32.
#include "ops/conv.h"

#include <cmath>

#include "backends/cpu/kernels/patches.h"

namespace dragonet::cpu {
namespace {

// Several narrow groups of a convolution that share one panel, with zero weights between them.
struct MergedGroups {
  int64_t count, channels, columns;  // `channels` and `columns` are the inputs and outputs of each group.

  // Recomputes, group by group, each row that an infinity or a NaN has contaminated. Such an input is multiplied by the
  // zero weights of every other group, so it always makes the row's first or last result NaN.
  void repair_nan_rows(const Gemm& gemm) const {
    for (int64_t row = 0; row < gemm.rows; ++row) {
      const int64_t at = (gemm.out_rows != nullptr ? gemm.out_rows[row] : row) * gemm.out_stride;
      if (!std::isunordered(gemm.out[at], gemm.out[at + gemm.columns - 1])) continue;
      for (int64_t column = 0; column < gemm.columns; ++column) {
        const float residual = gemm.residual != nullptr ? gemm.residual[at + column] : 0;
        gemm.out[at + column] = std::min(
            std::max(own_sum(gemm, row, column) + gemm.bias[column] + residual, gemm.clamp.low), gemm.clamp.high);
      }
    }
  }

  float own_sum(const Gemm& gemm, int64_t row, int64_t column) const {
    float sum = 0;
    for (int64_t segment = 0; segment < gemm.segments; ++segment) {
      const float* run = gemm.gather != nullptr
                             ? static_cast<const float*>(gemm.gather[segment * gemm.rows + row]) + gemm.gather_offset
                             : static_cast<const float*>(gemm.a) + row * gemm.a_stride;
      const int64_t tap = gemm.chosen_segments != nullptr ? gemm.chosen_segments[segment] : segment;
      const float* weights = static_cast<const float*>(gemm.panels) + tap * gemm.depth * kPanelWidth + column;
      for (int64_t start = column / columns * channels; start < gemm.depth; start += count * channels) {
        for (int64_t k = start; k < start + channels; ++k) sum += run[k] * weights[k * kPanelWidth];
      }
    }
    return sum;
  }
};

}  // namespace

Result<Kernel> prepare_conv(const KernelRequest& request) {
  const auto* conv = request.op.as<ops::Conv>();
  const WeightLayout layout = WeightLayout::of(request.op, request.inputs);
  if (conv == nullptr || layout.packing != Packing::kPanels) return Kernel();
  const Threads threads = request.threads;
  const Shape& in = request.inputs[0].shape;
  const Shape& out = request.outputs[0].shape;
  const Shape kernel = ops::spatial_sizes(request.inputs[ops::kWeight].shape, true);
  const bool pointwise = conv->window.is_pointwise(kernel);
  const Epilogue epilogue(conv->activation, request.isa);
  int64_t bytes = 0;
  const PackedWeight weight(request, layout, bytes);
  const Patches patches({conv->window, in, kernel, out, conv->groups, 4, true, true}, threads, bytes);
  DGN_LET(const Buffer zeros, request.memory.allocate(pointwise ? 0 : patches.depth() * conv->groups * 4));
  const int64_t count = request.merged_groups;
  const MergedGroups merged{count, in.back() / conv->groups / count, layout.columns / count};

  const auto run_group = [=, channels = in.back(), out_stride = request.out_stride(), &isa = request.isa](
                             const KernelCall& call, const Patches::Task& task, int worker) {
    const Blocking::Block& block = task.block;
    LayerMatmul matmul(call, layout, weight.in(call), epilogue.clamp());
    matmul.whole.out_stride = out_stride;
    Gemm gemm = matmul.part(block);
    if (pointwise) {
      gemm.a = call.input(0) + block.row * channels + block.matmul * layout.depth;
      gemm.a_stride = channels;
    } else {
      patches.bind_rows(gemm, task, {call.input(0), zeros.data()}, call, worker);
    }
    isa.gemm(gemm);
    if (merged.count > 1) merged.repair_nan_rows(gemm);
    epilogue.finish(gemm);
  };
  const auto run_task = [=](const KernelCall& call, const Patches::Task& task, int worker) {
    patches.for_each_group(task, [&](const Patches::Task& group) { run_group(call, group, worker); });
  };
  const auto run = [=](const KernelCall& call) {
    weight.get(call);
    threads.for_each(patches.tasks(), [&](int64_t task, int worker) { run_task(call, patches[task], worker); });
  };
  return Kernel{run, bytes, request.packed_weight != nullptr ? patches.by_rows(run_task) : RowKernel(), true};
}

}  // namespace dragonet::cpu
