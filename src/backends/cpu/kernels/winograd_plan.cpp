// Chooses Winograd's transforms for a layer, by estimating the time of each.
#include <bit>

#include "backends/cpu/kernels/winograd.h"

namespace dragonet::cpu {
namespace {

using Plan = Winograd::Plan;

// Estimates a plan's time in multiply-adds. The factors for transforming a weight and a number were measured with AVX2.
double cost(const Plan& plan) {
  const auto tiles = static_cast<double>(plan.tiles());
  const double per_weight =
      tiles + (plan.keeps_weights()
                   ? tiles / 16
                   : Winograd::kTransformCost * static_cast<double>(divide_up(plan.tiles(), Winograd::kMostTiles)));
  const double per_number = plan.outer.line != nullptr ? 21 : 14;
  const auto numbers = static_cast<double>(plan.inputs + plan.outputs);
  return static_cast<double>(plan.points()) *
         (static_cast<double>(plan.inputs * plan.outputs) * per_weight + per_number * tiles * numbers);
}

// Estimates the time of direct convolution with Patches, which skips the taps in the padding.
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

// Returns whether an integer plan is exact. Transformed inputs and weights must fit in 16 bits. The accumulators may
// wrap, but the final division loses one bit for each factor of 2 in the divisor.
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

// Transformed weights are several times as large as the stored weights. So they are kept only if they are small, and
// smaller than the image. Otherwise each run transforms them again, which takes about as long as reading them from
// memory would.
bool Winograd::Plan::keeps_weights() const {
  const int64_t image_bytes = batch * outer.in * inner.in * inputs * number_bytes();
  return weight_bytes() <= std::min<int64_t>(image_bytes, 1 << 20);
}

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
  const bool is_integer = layer.largest_sum != nullptr;
  const int inner = layer.kernel[1] > 1 ? 1 : 0;
  const std::span<const WinogradLine> lines = is_integer ? isa.integer_lines : isa.float_lines;
  std::optional<Plan> best;
  std::optional<int64_t> largest_sum;
  for (const WinogradLine* outer_line : lines_for(lines, layer.kernel[1 - inner])) {
    for (const WinogradLine* inner_line : lines_for(lines, layer.kernel[inner])) {
      const Plan plan{
          axis(1 - inner, outer_line), axis(inner, inner_line), layer.in[0], layer.in[3], layer.out[3], is_integer};
      if (plan.points() > kMostPoints || cost(plan) >= (best ? cost(*best) : share * direct_cost(layer))) continue;
      if (is_integer && !largest_sum) largest_sum = layer.largest_sum();
      if (!largest_sum || is_exact(plan, *largest_sum)) best = plan;
    }
  }
  return best;
}

}  // namespace dragonet::cpu
