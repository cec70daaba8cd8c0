// Kernels that reduce or normalise along axes.
#include "backends/cpu/kernels/kernel.h"
#include "ops/norm.h"
#include "ops/reduce.h"

namespace dragonet::cpu {
namespace {

// Calls `body(call, row)` for each of `rows` rows of `length` floats.
Kernel for_each_row(const KernelRequest& request, int64_t rows, int64_t length, auto body) {
  return {[=, threads = request.threads](const KernelCall& call) {
    threads.for_ranges(rows, 8 + length / 2, [&](int64_t first, int64_t last, int /*worker*/) {
      for (int64_t row = first; row < last; ++row) body(call, row);
    });
  }};
}

}  // namespace

Kernel reduce_columns(const KernelRequest& request, int64_t outer, int64_t length, int64_t inner, bool max,
                      float scale) {
  constexpr int64_t kStrip = 256;
  const int64_t strips = divide_up(inner, kStrip);
  // An image is divided into bands, so that each core reads the rows that it has just computed. The number of bands
  // depends only on the shape, so the result does not depend on the number of threads.
  const int64_t bands = outer == 1 && length >= 128 ? (length >= 512 ? 8 : 2) : 1;
  int64_t bytes = 0;
  const auto partial = Scratch<float>::reserve(bytes, bands > 1 ? bands * inner : 0);
  const auto run = [=, threads = request.threads, &isa = request.isa](const KernelCall& call) {
    float* const out = bands > 1 ? partial.in(call) : call.output();
    const int64_t cost = 8 + length / bands * std::min(inner, kStrip) / 4;
    threads.for_ranges(outer * bands * strips, cost, [&](int64_t first, int64_t last, int /*worker*/) {
      for (int64_t task = first; task < last; ++task) {
        const int64_t band = task / strips;
        const int64_t row = band * length / bands;
        const int64_t start = task % strips * kStrip;
        isa.pool({call.input(0) + row * inner + start, 1, 0, (band + 1) * length / bands - row, inner,
                  std::min(kStrip, inner - start), max, bands > 1 ? 1 : scale, out + band * inner + start});
      }
    });
    if (bands > 1) isa.pool({out, 1, 0, bands, inner, inner, max, scale, call.output()});
  };
  return {run, bytes};
}

Result<Kernel> prepare_reduce(const KernelRequest& request) {
  const auto* reduce = request.op.as<ops::Reduce>();
  if (reduce == nullptr || !request.is_fp32() || reduce->axes.empty()) return Kernel();
  const bool max = reduce->fold() == ops::Fold::kMax;
  if (!max && reduce->fold() != ops::Fold::kSum) return Kernel();
  const Shape& shape = request.inputs[0].shape;
  const auto [lowest, highest] = std::ranges::minmax(reduce->axes);
  // The reduced axes must be adjacent, apart from axes of size 1.
  if (request.outputs[0].shape.slice(lowest, highest + 1).product() != 1) return Kernel();
  const int64_t outer = shape.slice(0, lowest).product();
  const int64_t length = shape.slice(lowest, highest + 1).product();
  const int64_t inner = shape.slice(highest + 1, shape.size()).product();
  const float scale = reduce->averages() ? 1 / static_cast<float>(length) : 1;
  const Isa& isa = request.isa;
  if (inner == 1 && !max) {
    return for_each_row(request, outer, length, [=, &isa](const KernelCall& call, int64_t row) {
      call.output()[row] = isa.sum(call.input(0) + row * length, length) * scale;
    });
  }
  return reduce_columns(request, outer, length, inner, max, scale);
}

Result<Kernel> prepare_softmax(const KernelRequest& request) {
  const auto* softmax = request.op.as<ops::Softmax>();
  if (softmax == nullptr || !request.is_fp32()) return Kernel();
  const AxisSplit split(request.inputs[0].shape, softmax->axis);
  if (split.inner != 1) return Kernel();
  return for_each_row(
      request, split.outer, 4 * split.length,
      [length = split.length, logarithm = softmax->logarithm, &isa = request.isa](const KernelCall& call, int64_t row) {
        isa.softmax(call.input(0) + row * length, call.output() + row * length, length, logarithm);
      });
}

Result<Kernel> prepare_layer_norm(const KernelRequest& request) {
  const auto* norm = request.op.as<ops::LayerNorm>();
  if (norm == nullptr || !request.is_fp32()) return Kernel();
  const int64_t length = request.inputs[0].shape.back();
  const auto normalize = [length, op = *norm, &isa = request.isa](const KernelCall& call, int64_t row) {
    isa.normalize({call.input(0) + row * length, call.input(1), call.input(2), call.output() + row * length, length,
                   static_cast<float>(op.epsilon), op.centred});
  };
  Kernel kernel = for_each_row(request, request.inputs[0].elements() / length, length, normalize);
  if (request.inputs[0].rank() != 4) return kernel;
  kernel.rows.run = [=, width = request.inputs[0].shape[2]](const KernelCall& call, int64_t first, int64_t last,
                                                            int /*worker*/) {
    for (int64_t row = first * width; row < last * width; ++row) normalize(call, row);
  };
  return kernel;
}

}  // namespace dragonet::cpu
