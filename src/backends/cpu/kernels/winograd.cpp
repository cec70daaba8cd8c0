#include "backends/cpu/kernels/winograd.h"

#include <bit>

#include "ops/conv.h"

namespace dragonet::cpu {
namespace {

// A task transforms at most this many panels together.
constexpr int64_t kMostGroup = 4;
// The weights of this many input channels stay in the cache with their transforms. Each slice is summed separately,
// which affects rounding, so this must not depend on the processor's cache size.
constexpr int64_t kMostSlice = 128;
// Passing one number from one core's cache to another's takes as long as this many multiply-adds.
constexpr double kPassingCost = 60;

}  // namespace

Winograd::Winograd(const KernelRequest& request, const Plan& plan, const ops::Unary& activation, int64_t panel_bytes,
                   int64_t& scratch_bytes)
    : plan_(plan),
      isa_(&request.isa),
      threads_(request.threads),
      epilogue_(activation, request.isa),
      panels_(static_cast<const std::byte*>(request.packed_weight)),
      panel_bytes_(panel_bytes),
      panel_count_(divide_up(plan.outputs, kPanelWidth)),
      out_stride_(request.out_stride()),
      slice_(plan.is_integer || plan.keeps_weights() ? plan.inputs
                                                     : divide_up(plan.inputs, divide_up(plan.inputs, kMostSlice))),
      keeps_weights_(plan.keeps_weights()) {
  const int workers = threads_.count();
  const int64_t size = plan.number_bytes();
  // A stride of an odd number of cache lines spreads a tile's rows and points over the cache's sets.
  const auto odd_lines = [](int64_t numbers, int64_t bytes) {
    return round_up(numbers, kAlignment / bytes) | (kAlignment / bytes);
  };
  in_stride_ = plan.inputs * size >= 1024 ? odd_lines(plan.inputs, size) : round_up(plan.inputs, kPanelWidth);
  // A block's transformed tiles should stay in the cache.
  const int64_t fitting =
      cache_bytes() * 3 / 4 / (plan.points() * (in_stride_ * size + panel_count_ * kPanelWidth * 4));
  blocks_ = divide_up(
      plan.tiles(),
      keeps_weights_ ? std::clamp<int64_t>(fitting / kTileRows * kTileRows, 3 * kTileRows, kMostTiles) : kMostTiles);
  // There are two ways to use threads. With `separately_`, each thread takes its own blocks, and repeats the transform
  // of all the weights. Otherwise all threads work on one block at a time, and read each other's transformed tiles.
  const double passing = static_cast<double>(plan.tiles()) * kPassingCost / static_cast<double>(plan.outputs);
  const double repeating = keeps_weights_ ? 0 : kTransformCost * (1 - 1.0 / workers);
  separately_ =
      blocks_ >= 2 * int64_t{workers} || (workers > 1 && plan.tiles() >= kTileRows * workers && repeating < passing);
  if (separately_) blocks_ = std::min(round_up(blocks_, workers), plan.tiles());
  // The group is made small enough for each thread to have a task.
  const bool may_be_wide = isa_->tile_panels >= kMostGroup && !plan.is_integer;
  group_ = may_be_wide ? kMostGroup : 2;
  while (group_ > 1 && !separately_ && panel_count_ < (may_be_wide ? 1 : 2) * group_ * workers) group_ /= 2;
  if (keeps_weights_ && (separately_ || workers == 1)) group_ = panel_count_;
  const int64_t tiles = divide_up(plan.tiles(), blocks_);
  in_point_stride_ = odd_lines(tiles * in_stride_, size);
  out_point_stride_ = odd_lines(tiles * group_ * kPanelWidth, 4);
  inputs_ =
      Scratch<std::byte>::reserve(scratch_bytes, plan.points() * in_point_stride_ * size, separately_ ? workers : 1);
  products_ = Scratch<float>::reserve(scratch_bytes, plan.points() * out_point_stride_, workers);
  partial_ = Scratch<std::byte>::reserve(
      scratch_bytes, plan.points() * std::max(in_stride_ * size, group_ * kPanelWidth * 4), workers);
  if (plan.is_integer) results_ = Scratch<float>::reserve(scratch_bytes, plan.points() * group_ * kPanelWidth, workers);
  if (!plan.is_integer) peaks_ = Scratch<float>::reserve(scratch_bytes, plan.batch * plan.outer.in * plan.inner.in);
  if (!keeps_weights_) {
    widened_ = Scratch<std::byte>::reserve(scratch_bytes, plan.is_integer ? 2 * group_ * panel_bytes : 0, workers);
    weight_row_ = Scratch<std::byte>::reserve(
        scratch_bytes, plan.inner.points() * odd_lines(group_ * slice_ * kPanelWidth, size) * size, workers);
  }
  // Newton's iteration finds the inverse modulo 2^32, and doubles the number of correct bits in each round.
  const auto odd = static_cast<uint32_t>(plan.divisor() >> std::countr_zero(static_cast<uint64_t>(plan.divisor())));
  for (int round = 0; round < 5; ++round) inverse_ *= 2 - odd * inverse_;
}

Result<Winograd> Winograd::make(const KernelRequest& request, const Plan& plan, const ops::Unary& activation,
                                int64_t panel_bytes, int64_t& scratch_bytes) {
  Winograd kernel(request, plan, activation, panel_bytes, scratch_bytes);
  DGN_LET(kernel.zeros_, request.memory.allocate(plan.inputs * 4 + kAlignment));
  if (!kernel.keeps_weights_) return kernel;
  const auto transform = [&]() -> Result<Buffer> {
    DGN_LET(Buffer weights, request.memory.allocate(plan.weight_bytes()));
    DGN_LET(const Buffer buffer, request.memory.allocate(plan.is_integer ? 2 * panel_bytes : 0));
    const int64_t point_stride = kernel.panel_count_ * kernel.panel_numbers();
    for (int64_t panel = 0; panel < kernel.panel_count_; ++panel) {
      const std::byte* taps = kernel.taps_of(panel, buffer.data());
      for (int64_t row = 0; row < plan.outer.points(); ++row) {
        const int64_t at = row * plan.inner.points() * point_stride + panel * kernel.panel_numbers();
        kernel.transform_weights(taps, plan.inputs, row, weights.data() + at * plan.number_bytes(), point_stride);
      }
    }
    return weights;
  };
  DGN_LET(kernel.weights_,
          request.cache.get(plan.outer.size() * kMostPoints + plan.inner.size(), plan.weight_bytes(), transform));
  return kernel;
}

// Returns a panel's weights as floats, or for an integer plan widened to int16 in `buffer`.
const std::byte* Winograd::taps_of(int64_t panel, std::byte* buffer) const {
  const std::byte* stored = panels_ + panel * panel_bytes_;
  if (!plan_.is_integer) return stored;
  isa_->integers->widen(reinterpret_cast<const int8_t*>(stored), plan_.outer.taps() * plan_.inner.taps() * plan_.inputs,
                        reinterpret_cast<int16_t*>(buffer));
  return buffer;
}

void Winograd::transform_weights(const std::byte* taps, int64_t inputs, int64_t outer_point, std::byte* out,
                                 int64_t point_stride) const {
  static constexpr int32_t kOne = 1;
  const Axis& outer = plan_.outer;
  plan_.inner.line->weights(
      {.taps = taps,
       .tap_stride = plan_.inner.tap_stride * panel_numbers(),
       .row_stride = outer.tap_stride * panel_numbers(),
       .rows = outer.taps(),
       .factors = outer.line != nullptr ? outer.line->factors + outer_point * outer.taps() : &kOne,
       .count = inputs * kPanelWidth,
       .out = out,
       .point_stride = point_stride});
}

Winograd::Corner Winograd::corner(int64_t tile) const {
  // Consecutive tiles are neighbours along a row of the image.
  const bool transposed = plan_.inner.tap_stride != 1 || plan_.inner.out_stride != 1;
  const Axis& across = transposed ? plan_.outer : plan_.inner;
  const Axis& down = transposed ? plan_.inner : plan_.outer;
  const int64_t line = tile / across.tiles();
  const int64_t x = across.start(tile % across.tiles());
  const int64_t y = down.start(line % down.tiles());
  return {line / down.tiles(), transposed ? x : y, transposed ? y : x};
}

void Winograd::transform_input(const Operands& operands, const Corner& at, std::byte* partial, std::byte* out) const {
  const auto& [outer, inner] = std::tie(plan_.outer, plan_.inner);
  const int64_t size = plan_.number_bytes();
  const int64_t pixel_bytes = plan_.inputs * size;
  const std::byte* image =
      static_cast<const std::byte*>(operands.images) + at.image * outer.in * inner.in * pixel_bytes;
  const int64_t lines = outer.points();
  const int64_t points = inner.points();
  std::array<const void*, kMostPoints> pixels;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (int64_t j = 0, u = at.outer - outer.padding; j < lines; ++j, u += outer.dilation) {
    for (int64_t i = 0, v = at.inner - inner.padding; i < points; ++i, v += inner.dilation) {
      const bool inside = u >= 0 && u < outer.in && v >= 0 && v < inner.in;
      pixels[j * points + i] =
          inside ? image + (u * outer.in_stride + v * inner.in_stride) * pixel_bytes : zeros_.data();
    }
  }
  if (outer.line == nullptr) return inner.line->input({pixels.data(), 1, plan_.inputs, out, 0, in_point_stride_});
  inner.line->input({pixels.data(), lines, plan_.inputs, partial, in_stride_, lines * in_stride_});
  for (int64_t i = 0; i < lines * points; ++i) pixels[i] = partial + i * in_stride_ * size;
  outer.line->input({pixels.data(), points, plan_.inputs, out, in_point_stride_, points * in_point_stride_});
}

// Returns the part of the next slice's weights, or of the next task's, to prefetch during one point's matmul.
Upcoming Winograd::next_taps(int64_t panel, int64_t panels, int64_t first, int64_t point) const {
  first += slice_;
  if (first >= plan_.inputs) {
    panel += panels;
    panels = std::min(group_, panel_count_ - panel);
    first = 0;
  }
  if (panels == 0) return {panels_};
  const int64_t taps = plan_.outer.taps() * plan_.inner.taps();
  const int64_t run_bytes = slice_ * kPanelWidth * 4;
  // A tap's weights for the slice are one contiguous run, and `sharing` matmuls each prefetch a part of it.
  const int64_t sharing = std::max<int64_t>(plan_.points() / (panels * taps), 1);
  const int64_t run = std::min(point / sharing, panels * taps - 1);
  return {panels_ + (panel + run / taps) * panel_bytes_ + (run % taps * plan_.inputs + first) * kPanelWidth * 4 +
              point % sharing * run_bytes / sharing,
          run_bytes / sharing};
}

void Winograd::multiply_slice(const KernelCall& call, const Block& block, int64_t panel, int64_t panels, int64_t first,
                              int worker) const {
  const int64_t size = plan_.number_bytes();
  const int64_t points = plan_.inner.points();
  const int64_t depth = std::min(slice_, plan_.inputs - first);
  const int64_t point_stride = keeps_weights_ ? panel_count_ * panel_numbers() : weight_row_.stride / size / points;
  std::array<const std::byte*, kMostGroup> taps{};
  for (int64_t i = 0; i < panels && !keeps_weights_; ++i)
    taps[i] = taps_of(panel + i, widened_.in(call, worker) + 2 * i * panel_bytes_) + first * kPanelWidth * size;
  for (int64_t row = 0; row < plan_.outer.points(); ++row) {
    std::byte* weights = keeps_weights_
                             ? weights_.data() + (row * points * point_stride + panel * panel_numbers()) * size
                             : weight_row_.in(call, worker);
    for (int64_t i = 0; i < panels && !keeps_weights_; ++i)
      transform_weights(taps[i], depth, row, weights + i * depth * kPanelWidth * size, point_stride);
    for (int64_t point = row * points; point < (row + 1) * points; ++point, weights += point_stride * size) {
      const std::byte* a = block.inputs + (point * in_point_stride_ + first) * size;
      float* out = products_.in(call, worker) + point * out_point_stride_;
      if (plan_.is_integer) {
        isa_->integers->pair_gemm({block.count, panels, depth, reinterpret_cast<const int16_t*>(a), in_stride_,
                                   reinterpret_cast<const int16_t*>(weights), reinterpret_cast<int32_t*>(out),
                                   group_ * kPanelWidth});
        continue;
      }
      isa_->gemm({.rows = block.count,
                  .columns = panels * kPanelWidth,
                  .depth = depth,
                  .a = a,
                  .a_stride = in_stride_,
                  .panels = weights,
                  .residual = first > 0 ? out : nullptr,
                  .out = out,
                  .out_stride = group_ * kPanelWidth,
                  .upcoming = keeps_weights_ ? Upcoming() : next_taps(panel, panels, first, point)});
    }
  }
}

void Winograd::transform_output(const Operands& operands, const Corner& at, int64_t column, int64_t columns,
                                const float* products, const KernelCall& call, int worker) const {
  const auto& [outer, inner] = std::tie(plan_.outer, plan_.inner);
  if (at.outer >= outer.out || at.inner >= inner.out) return;
  const int64_t points = inner.points();
  const int64_t width = group_ * kPanelWidth;
  // These three count pixels.
  const int64_t corner = at.image * outer.out * inner.out + at.outer * outer.out_stride + at.inner * inner.out_stride;
  const int64_t line_stride = outer.dilation * outer.out_stride;
  const int64_t pixel_stride = inner.dilation * inner.out_stride;
  WinogradOutput last{.in = products,
                      .in_line_stride = points * width,
                      .in_point_stride = out_point_stride_,
                      .lines = outer.outputs_from(at.outer),
                      .channels = columns,
                      .pixels = inner.outputs_from(at.inner),
                      .bias = operands.bias + column,
                      .clamp = epilogue_.clamp()};
  if (outer.line != nullptr) {
    std::byte* const partial = partial_.in(call, worker);
    outer.line->output({products, out_point_stride_, points * out_point_stride_, points, columns, partial, width,
                        points * width, outer.size()});
    last.in = partial;
    last.in_point_stride = width;
  }
  if (!plan_.is_integer) {
    float* const out = operands.out + corner * out_stride_ + column;
    last.out = out;
    last.line_stride = line_stride * out_stride_;
    last.pixel_stride = pixel_stride * out_stride_;
    last.residual = operands.residual != nullptr ? operands.residual + corner * out_stride_ + column : nullptr;
    inner.line->output(last);
    for (int64_t line = 0; line < last.lines; ++line)
      epilogue_.finish(out + line * last.line_stride, last.pixels, columns, last.pixel_stride);
    return;
  }
  last.out = results_.in(call, worker);
  last.line_stride = last.pixels * width;
  last.pixel_stride = width;
  last.inverse = inverse_;
  last.shift = std::countr_zero(static_cast<uint64_t>(plan_.divisor()));
  last.scale = operands.scale;
  last.scales = operands.scales + column;
  inner.line->output(last);
  std::array<int64_t, kMostPoints> out_rows;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (int64_t line = 0; line < last.lines; ++line) {
    for (int64_t i = 0; i < last.pixels; ++i)
      out_rows[line * last.pixels + i] = corner + line * line_stride + i * pixel_stride;
  }
  Scaling results = *operands.results;
  results.out_rows = out_rows.data();
  isa_->scale(results, {{last.out, width}, 0, last.lines * last.pixels, column, columns});
}

void Winograd::run(const KernelCall& call, const Operands& operands) const {
  const bool may_be_uneven = !plan_.is_integer && has_uneven_pixels(call, operands);
  const Threads alone(1);
  const Threads within = separately_ ? alone : threads_;
  (separately_ ? threads_ : alone).for_each(blocks_, [&](int64_t index, int owner) {
    const int64_t each = plan_.tiles() / blocks_;
    const int64_t longer = plan_.tiles() % blocks_;
    const Block block{index * each + std::min(index, longer), each + (index < longer ? 1 : 0), inputs_.in(call, owner)};
    std::array<Corner, kMostTiles> corners;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    for (int64_t i = 0; i < block.count; ++i) corners[i] = corner(block.first + i);
    std::array<bool, kMostTiles> uneven{};
    within.for_ranges(block.count, plan_.points() * plan_.inputs / 2, [&](int64_t first, int64_t last, int helper) {
      for (int64_t i = first; i < last; ++i) {
        uneven[i] = may_be_uneven && is_uneven(peaks_.in(call), corners[i]);
        transform_input(operands, corners[i], partial_.in(call, owner + helper),
                        block.inputs + i * in_stride_ * plan_.number_bytes());
      }
    });
    within.for_each(divide_up(panel_count_, group_), [&](int64_t task, int helper) {
      const int worker = owner + helper;
      const int64_t column = task * group_ * kPanelWidth;
      for (int64_t first = 0; first < plan_.inputs; first += slice_)
        multiply_slice(call, block, task * group_, std::min(group_, panel_count_ - task * group_), first, worker);
      const int64_t columns = std::min(group_ * kPanelWidth, plan_.outputs - column);
      for (int64_t i = 0; i < block.count; ++i) {
        if (uneven[i]) {
          compute_directly(operands, corners[i], column, columns);
          continue;
        }
        transform_output(operands, corners[i], column, columns, products_.in(call, worker) + i * group_ * kPanelWidth,
                         call, worker);
      }
    });
  });
}

Result<Kernel> prepare_winograd(const KernelRequest& request) {
  const auto* conv = request.op.as<ops::Conv>();
  if (conv == nullptr || request.packed_weight == nullptr || conv->groups != 1 || request.merged_groups > 1)
    return Kernel();
  const Shape& weight = request.inputs[ops::kWeight].shape;
  const auto plan = Winograd::choose(
      request.isa, {conv->window, request.inputs[0].shape, ops::spatial_sizes(weight, true), request.outputs[0].shape});
  if (!plan) return Kernel();
  int64_t bytes = 0;
  DGN_LET(const Winograd kernel,
          Winograd::make(request, *plan, conv->activation, weight.product() / weight[0] * kPanelWidth * 4, bytes));
  const auto run = [=](const KernelCall& call) {
    kernel.run(call, {call.input(0), call.output(), call.input(ops::kResidual), call.input(ops::kBias)});
  };
  return Kernel{run, bytes, {}, true};
}

}  // namespace dragonet::cpu
