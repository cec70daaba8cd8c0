#include "backends/cpu/kernels/winograd.h"

#include <bit>

#include "ops/conv.h"

namespace dragonet::cpu {
namespace {

using Plan = Winograd::Plan;

// With more, floats would lose too many digits.
constexpr int64_t kMostPoints = 64;
// The most panels that a task transforms together.
constexpr int64_t kMostGroup = 4;
// The weights of so many input channels stay in the cache with their transforms. Each slice is summed apart, so this
// may not depend on the processor's cache.
constexpr int64_t kMostSlice = 128;
constexpr int64_t kMostTiles = int64_t{28} * kTileRows;
// In multiply-adds: transforming a weight, and passing a number from one core's cache to another's.
constexpr double kTransformCost = 7, kPassingCost = 60;
// A result keeps about 70 dB beside a pixel that is this many times larger than any in its own window.
constexpr float kMostContrast = 128;
// Beyond this, the transforms' gains could overflow a sum that the direct algorithm keeps finite.
constexpr float kMostMagnitude = 0x1p80F;

int64_t weight_bytes(const Plan& plan) {
  return plan.points() * panel_floats(plan.inputs, plan.outputs) * plan.number_bytes();
}

// Transformed weights are several times as large. So unless they are small, and smaller than the image, each run makes
// them again, which takes about as long as reading them from memory would.
bool keeps_weights(const Plan& plan) {
  const int64_t image_bytes = plan.batch * plan.outer.in * plan.inner.in * plan.inputs * plan.number_bytes();
  return weight_bytes(plan) <= std::min<int64_t>(image_bytes, 1 << 20);
}

// In multiply-adds of the plan's numbers. The factors for transforming a weight and a number were measured with AVX2.
double cost(const Plan& plan) {
  const auto tiles = static_cast<double>(plan.tiles());
  const double per_weight =
      tiles +
      (keeps_weights(plan) ? tiles / 16 : kTransformCost * static_cast<double>(divide_up(plan.tiles(), kMostTiles)));
  const double per_number = plan.outer.line != nullptr ? 21 : 14;
  const auto numbers = static_cast<double>(plan.inputs + plan.outputs);
  return static_cast<double>(plan.points()) *
         (static_cast<double>(plan.inputs * plan.outputs) * per_weight + per_number * tiles * numbers);
}

// That of Patches, which leaves out the taps in the padding.
double direct_cost(const Winograd::Layer& layer) {
  double uses = static_cast<double>(layer.in[0]) * static_cast<double>(layer.in[3] * layer.out[3]);
  double all = uses;
  for (int axis = 0; axis < 2; ++axis) {
    int64_t inside = 0;
    for (int64_t tap = 0; tap < layer.kernel[axis]; ++tap) {
      const int64_t origin = tap * layer.window.dilation[axis] - layer.window.pad_before[axis];
      inside += std::max<int64_t>(
          std::min(origin + layer.out[axis + 1], layer.in[axis + 1]) - std::max<int64_t>(origin, 0), 0);
    }
    uses *= static_cast<double>(inside);
    all *= static_cast<double>(layer.kernel[axis] * layer.out[axis + 1]);
  }
  return std::min(all, 1.25 * uses) + 3 * static_cast<double>(layer.kernel.product() * layer.in[3] * layer.out[3]);
}

// Codes and weights must fit 16 bits. Sums may wrap, but dividing them at the end loses the divisor's factors of 2.
bool is_exact(const Plan& plan, int64_t largest_sum) {
  const WinogradLine* outer = plan.outer.line;
  return 255 * plan.inner.line->input_gain * (outer != nullptr ? outer->input_gain : 1) <= INT16_MAX &&
         128 * plan.inner.line->weight_gain * (outer != nullptr ? outer->weight_gain : 1) <= INT16_MAX &&
         largest_sum <= INT32_MAX >> std::countr_zero(static_cast<uint64_t>(plan.divisor()));
}

std::vector<const WinogradLine*> lines_for(std::span<const WinogradLine> lines, int64_t taps) {
  std::vector<const WinogradLine*> found(taps == 1 ? 1 : 0);
  for (const WinogradLine& line : lines) {
    if (line.taps == taps) found.push_back(&line);
  }
  return found;
}

}  // namespace

std::optional<Plan> Winograd::choose(const Isa& isa, const Layer& layer, double share) {
  if (layer.in.size() != 4 || !layer.window.stride.all_are(1) || layer.kernel.all_are(1)) return std::nullopt;
  const auto axis = [&](int index, const WinogradLine* line) {
    const bool down = index == 0;
    return Axis{line,
                layer.in[index + 1],
                layer.out[index + 1],
                layer.window.dilation[index],
                layer.window.pad_before[index],
                down ? layer.in[2] : 1,
                down ? layer.out[2] : 1,
                down ? layer.kernel[1] : 1};
  };
  const bool coded = layer.largest_sum != nullptr;
  const int inner = layer.kernel[1] > 1 ? 1 : 0;
  const std::span<const WinogradLine> lines = coded ? isa.code_lines : isa.float_lines;
  std::optional<Plan> best;
  std::optional<int64_t> largest_sum;
  for (const WinogradLine* outer_line : lines_for(lines, layer.kernel[1 - inner])) {
    for (const WinogradLine* inner_line : lines_for(lines, layer.kernel[inner])) {
      const Plan plan{
          axis(1 - inner, outer_line), axis(inner, inner_line), layer.in[0], layer.in[3], layer.out[3], coded};
      if (plan.points() > kMostPoints || cost(plan) >= (best ? cost(*best) : share * direct_cost(layer))) continue;
      if (coded && !largest_sum) largest_sum = layer.largest_sum();
      if (!largest_sum || is_exact(plan, *largest_sum)) best = plan;
    }
  }
  return best;
}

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
      slice_(plan.coded || keeps_weights(plan) ? plan.inputs
                                               : divide_up(plan.inputs, divide_up(plan.inputs, kMostSlice))),
      keeps_weights_(keeps_weights(plan)) {
  const int workers = threads_.count();
  const int64_t size = plan.number_bytes();
  // An odd number of cache lines keeps a tile's rows, and its points, out of one cache set.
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
  // Either each thread takes its own blocks, and transforms all the weights for them, or all work on one block at a
  // time, and read each other's transformed tiles.
  const double passing = static_cast<double>(plan.tiles()) * kPassingCost / static_cast<double>(plan.outputs);
  const double repeating = keeps_weights_ ? 0 : kTransformCost * (1 - 1.0 / workers);
  separately_ =
      blocks_ >= 2 * int64_t{workers} || (workers > 1 && plan.tiles() >= kTileRows * workers && repeating < passing);
  if (separately_) blocks_ = std::min(round_up(blocks_, workers), plan.tiles());
  // Each thread should have a task.
  const bool may_be_wide = isa_->tile_panels >= kMostGroup && !plan.coded;
  group_ = may_be_wide ? kMostGroup : 2;
  while (group_ > 1 && !separately_ && panel_count_ < (may_be_wide ? 1 : 2) * group_ * workers) group_ /= 2;
  if (keeps_weights_ && (separately_ || workers == 1)) group_ = panel_count_;
  const int64_t tiles = divide_up(plan.tiles(), blocks_);
  in_step_ = odd_lines(tiles * in_stride_, size);
  out_step_ = odd_lines(tiles * group_ * kPanelWidth, 4);
  inputs_ = Scratch<std::byte>::reserve(scratch_bytes, plan.points() * in_step_ * size, separately_ ? workers : 1);
  products_ = Scratch<float>::reserve(scratch_bytes, plan.points() * out_step_, workers);
  half_done_ = Scratch<std::byte>::reserve(
      scratch_bytes, plan.points() * std::max(in_stride_ * size, group_ * kPanelWidth * 4), workers);
  if (plan.coded) results_ = Scratch<float>::reserve(scratch_bytes, plan.points() * group_ * kPanelWidth, workers);
  if (!plan.coded) peaks_ = Scratch<float>::reserve(scratch_bytes, plan.batch * plan.outer.in * plan.inner.in);
  if (!keeps_weights_) {
    widened_ = Scratch<std::byte>::reserve(scratch_bytes, plan.coded ? 2 * group_ * panel_bytes : 0, workers);
    weight_row_ = Scratch<std::byte>::reserve(
        scratch_bytes, plan.inner.points() * odd_lines(group_ * slice_ * kPanelWidth, size) * size, workers);
  }
  // Newton's iteration for an inverse modulo 2^32 doubles its right bits in each round.
  const auto odd = static_cast<uint32_t>(plan.divisor() >> std::countr_zero(static_cast<uint64_t>(plan.divisor())));
  for (int round = 0; round < 5; ++round) inverse_ *= 2 - odd * inverse_;
}

Result<Winograd> Winograd::make(const KernelRequest& request, const Plan& plan, const ops::Unary& activation,
                                int64_t panel_bytes, int64_t& scratch_bytes) {
  Winograd kernel(request, plan, activation, panel_bytes, scratch_bytes);
  DGN_LET(kernel.zeros_, request.memory.allocate(plan.inputs * 4 + kAlignment));
  if (!kernel.keeps_weights_) return kernel;
  const auto transform = [&]() -> Result<Buffer> {
    DGN_LET(Buffer weights, request.memory.allocate(weight_bytes(plan)));
    DGN_LET(const Buffer room, request.memory.allocate(plan.coded ? 2 * panel_bytes : 0));
    const int64_t point_step = kernel.panel_count_ * kernel.panel_numbers();
    for (int64_t panel = 0; panel < kernel.panel_count_; ++panel) {
      const std::byte* taps = kernel.taps_of(panel, room.data());
      for (int64_t row = 0; row < plan.outer.points(); ++row) {
        const int64_t at = row * plan.inner.points() * point_step + panel * kernel.panel_numbers();
        kernel.transform_weights(taps, plan.inputs, row, weights.data() + at * plan.number_bytes(), point_step);
      }
    }
    return weights;
  };
  DGN_LET(kernel.weights_,
          request.cache.get(plan.outer.size() * kMostPoints + plan.inner.size(), weight_bytes(plan), transform));
  return kernel;
}

// A panel's weights, as numbers of the plan's.
const std::byte* Winograd::taps_of(int64_t panel, std::byte* room) const {
  const std::byte* stored = panels_ + panel * panel_bytes_;
  if (!plan_.coded) return stored;
  isa_->integers->widen(reinterpret_cast<const int8_t*>(stored), plan_.outer.taps() * plan_.inner.taps() * plan_.inputs,
                        reinterpret_cast<int16_t*>(room));
  return room;
}

void Winograd::transform_weights(const std::byte* taps, int64_t inputs, int64_t outer_point, std::byte* out,
                                 int64_t point_step) const {
  static constexpr int32_t kOne = 1;
  const Axis& outer = plan_.outer;
  plan_.inner.line->weights(
      {.taps = taps,
       .tap_step = plan_.inner.tap_step * panel_numbers(),
       .row_step = outer.tap_step * panel_numbers(),
       .rows = outer.taps(),
       .factors = outer.line != nullptr ? outer.line->factors + outer_point * outer.taps() : &kOne,
       .count = inputs * kPanelWidth,
       .out = out,
       .point_step = point_step});
}

Winograd::Corner Winograd::corner(int64_t tile) const {
  // Neighbouring tiles are neighbours along a row of the image.
  const bool transposed = plan_.inner.tap_step != 1 || plan_.inner.out_step != 1;
  const Axis& across = transposed ? plan_.outer : plan_.inner;
  const Axis& down = transposed ? plan_.inner : plan_.outer;
  const int64_t line = tile / across.tiles();
  const int64_t x = across.start(tile % across.tiles());
  const int64_t y = down.start(line % down.tiles());
  return {line / down.tiles(), transposed ? x : y, transposed ? y : x};
}

void Winograd::transform_input(const Operands& operands, const Corner& at, std::byte* half_done, std::byte* out) const {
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
      pixels[j * points + i] = inside ? image + (u * outer.in_step + v * inner.in_step) * pixel_bytes : zeros_.data();
    }
  }
  if (outer.line == nullptr) return inner.line->input({pixels.data(), 1, plan_.inputs, out, 0, in_step_});
  inner.line->input({pixels.data(), lines, plan_.inputs, half_done, in_stride_, lines * in_stride_});
  for (int64_t i = 0; i < lines * points; ++i) pixels[i] = half_done + i * in_stride_ * size;
  outer.line->input({pixels.data(), points, plan_.inputs, out, in_step_, points * in_step_});
}

// Fills `peaks_`. Mostly the whole input is even, and then no tile needs a look of its own.
bool Winograd::has_uneven_pixels(const KernelCall& call, const Operands& operands) const {
  const int64_t channels = plan_.inputs;
  const int64_t pixels = plan_.batch * plan_.outer.in * plan_.inner.in;
  threads_.for_ranges(pixels, 4 + channels / kMaxLanes, [&](int64_t first, int64_t last, int /*worker*/) {
    isa_->peaks(static_cast<const float*>(operands.images) + first * channels, last - first, channels,
                peaks_.in(call) + first);
  });
  // Magnitudes are in the same order as their bits, and a loop over integers is vectorized.
  int32_t least = INT32_MAX;
  int32_t most = 0;
  for (const float peak : std::span(peaks_.in(call), pixels)) {
    least = std::min(least, std::bit_cast<int32_t>(peak));
    most = std::max(most, std::bit_cast<int32_t>(peak));
  }
  return std::bit_cast<float>(most) > std::min(kMostMagnitude, kMostContrast * std::bit_cast<float>(least));
}

// Whether the tile has a pixel that would spoil a result whose window it is not in.
bool Winograd::is_uneven(const float* peaks, const Corner& at) const {
  const auto& [outer, inner] = std::tie(plan_.outer, plan_.inner);
  if (at.outer >= outer.out || at.inner >= inner.out) return false;
  const float* image = peaks + at.image * outer.in * inner.in;
  const auto inside = [](const Axis& axis, int64_t start) {
    ops::Taps points{0, axis.points(), axis.position(start, 0), axis.dilation};
    while (points.count() > 0 && !axis.has(points.position(points.first))) ++points.first;
    while (points.count() > 0 && !axis.has(points.position(points.last - 1))) --points.last;
    return points;
  };
  const ops::Taps lines = inside(outer, at.outer);
  const ops::Taps points = inside(inner, at.inner);
  // The largest peak among so many lines and points, from a given one.
  const auto largest = [&](int64_t line, int64_t line_count, int64_t point, int64_t point_count) {
    const int64_t first = std::max(point, points.first);
    const int64_t last = std::min(point + point_count, points.last);
    float peak = 0;
    for (int64_t j = std::max(line, lines.first); j < std::min(line + line_count, lines.last); ++j) {
      const float* row = image + lines.position(j) * outer.in_step;
      float own = 0;
      for (int64_t i = first; i < last; ++i) own = std::max(own, row[points.position(i) * inner.in_step]);
      peak = std::max(peak, own);
    }
    return peak;
  };
  const float peak = largest(0, outer.points(), 0, inner.points());
  if (peak > kMostMagnitude) return true;
  // As many neighbouring windows as there are taps share a pixel, which nearly always vouches for them all.
  for (int64_t j = 0; j < outer.size(); j += outer.taps()) {
    for (int64_t i = 0; i < inner.size(); i += inner.taps()) {
      const int64_t line_end = std::min(j + outer.taps(), outer.size());
      const int64_t point_end = std::min(i + inner.taps(), inner.size());
      if (peak <= kMostContrast * largest(line_end - 1, 1, point_end - 1, 1)) continue;
      for (int64_t y = j; y < line_end && at.outer + y * outer.dilation < outer.out; ++y) {
        for (int64_t x = i; x < point_end && at.inner + x * inner.dilation < inner.out; ++x) {
          if (peak > kMostContrast * largest(y, outer.taps(), x, inner.taps())) return true;
        }
      }
    }
  }
  return false;
}

void Winograd::compute_directly(const Operands& operands, const Corner& at, int64_t column, int64_t columns) const {
  const auto& [outer, inner] = std::tie(plan_.outer, plan_.inner);
  const float* image = static_cast<const float*>(operands.images) + at.image * outer.in * inner.in * plan_.inputs;
  const int64_t pixels = inner.outputs_from(at.inner);
  const int64_t rows = outer.outputs_from(at.outer) * pixels;
  // A tile's results and taps each number at most its points, and their product at most a quarter of the square.
  std::array<const void*, kMostPoints * kMostPoints / 4> runs;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::array<int64_t, kMostPoints> out_rows;                    // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t y = at.outer + row / pixels * outer.dilation;
    const int64_t x = at.inner + row % pixels * inner.dilation;
    out_rows[row] = at.image * outer.out * inner.out + y * outer.out_step + x * inner.out_step;
    for (int64_t j = 0; j < outer.taps(); ++j) {
      for (int64_t i = 0; i < inner.taps(); ++i) {
        const int64_t u = outer.position(y, j);
        const int64_t v = inner.position(x, i);
        runs[(j * outer.tap_step + i * inner.tap_step) * rows + row] =
            outer.has(u) && inner.has(v) ? image + (u * outer.in_step + v * inner.in_step) * plan_.inputs
                                         : zeros_.as<float>();
      }
    }
  }
  const Gemm gemm{.rows = rows,
                  .columns = columns,
                  .depth = plan_.inputs,
                  .segments = outer.taps() * inner.taps(),
                  .gather = runs.data(),
                  .panels = panels_ + column / kPanelWidth * panel_bytes_,
                  .bias = operands.bias + column,
                  .residual = operands.residual != nullptr ? operands.residual + column : nullptr,
                  .out = operands.out + column,
                  .out_stride = out_stride_,
                  .out_rows = out_rows.data(),
                  .clamp = epilogue_.clamp()};
  isa_->gemm(gemm);
  epilogue_.finish(gemm);
}

// The part of the next slice's weights, or the next task's, that should arrive during one point's product.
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
  // A tap's weights for the slice are one run, which so many products share.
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
  const int64_t point_step = keeps_weights_ ? panel_count_ * panel_numbers() : weight_row_.stride / size / points;
  std::array<const std::byte*, kMostGroup> taps{};
  for (int64_t i = 0; i < panels && !keeps_weights_; ++i)
    taps[i] = taps_of(panel + i, widened_.in(call, worker) + 2 * i * panel_bytes_) + first * kPanelWidth * size;
  for (int64_t row = 0; row < plan_.outer.points(); ++row) {
    std::byte* weights = keeps_weights_ ? weights_.data() + (row * points * point_step + panel * panel_numbers()) * size
                                        : weight_row_.in(call, worker);
    for (int64_t i = 0; i < panels && !keeps_weights_; ++i)
      transform_weights(taps[i], depth, row, weights + i * depth * kPanelWidth * size, point_step);
    for (int64_t point = row * points; point < (row + 1) * points; ++point, weights += point_step * size) {
      const std::byte* a = block.inputs + (point * in_step_ + first) * size;
      float* out = products_.in(call, worker) + point * out_step_;
      if (plan_.coded) {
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
  // These count pixels.
  const int64_t corner = at.image * outer.out * inner.out + at.outer * outer.out_step + at.inner * inner.out_step;
  const int64_t line_step = outer.dilation * outer.out_step;
  const int64_t pixel_step = inner.dilation * inner.out_step;
  WinogradOutput last{.in = products,
                      .in_line_step = points * width,
                      .in_point_step = out_step_,
                      .lines = outer.outputs_from(at.outer),
                      .channels = columns,
                      .pixels = inner.outputs_from(at.inner),
                      .bias = operands.bias + column,
                      .clamp = epilogue_.clamp()};
  if (outer.line != nullptr) {
    std::byte* const half_done = half_done_.in(call, worker);
    outer.line->output(
        {products, out_step_, points * out_step_, points, columns, half_done, width, points * width, outer.size()});
    last.in = half_done;
    last.in_point_step = width;
  }
  if (!plan_.coded) {
    float* const out = operands.out + corner * out_stride_ + column;
    last.out = out;
    last.line_step = line_step * out_stride_;
    last.pixel_step = pixel_step * out_stride_;
    last.residual = operands.residual != nullptr ? operands.residual + corner * out_stride_ + column : nullptr;
    inner.line->output(last);
    for (int64_t line = 0; line < last.lines; ++line)
      epilogue_.finish(out + line * last.line_step, last.pixels, columns, last.pixel_step);
    return;
  }
  last.out = results_.in(call, worker);
  last.line_step = last.pixels * width;
  last.pixel_step = width;
  last.inverse = inverse_;
  last.shift = std::countr_zero(static_cast<uint64_t>(plan_.divisor()));
  last.scale = operands.scale;
  last.scales = operands.scales + column;
  inner.line->output(last);
  std::array<int64_t, kMostPoints> out_rows;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (int64_t line = 0; line < last.lines; ++line) {
    for (int64_t i = 0; i < last.pixels; ++i)
      out_rows[line * last.pixels + i] = corner + line * line_step + i * pixel_step;
  }
  Scaling results = *operands.results;
  results.out_rows = out_rows.data();
  isa_->scale(results, {{last.out, width}, 0, last.lines * last.pixels, column, columns});
}

void Winograd::run(const KernelCall& call, const Operands& operands) const {
  const bool may_be_uneven = !plan_.coded && has_uneven_pixels(call, operands);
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
        transform_input(operands, corners[i], half_done_.in(call, owner + helper),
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
