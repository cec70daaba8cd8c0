// Finds the float tiles in which one large pixel would spoil Winograd's other results, and computes them directly.
#include <bit>

#include "backends/cpu/kernels/winograd.h"

namespace dragonet::cpu {
namespace {

// A result keeps a signal-to-noise ratio of about 70 dB if its tile has a pixel this many times larger than any in the
// result's window.
constexpr float kMostContrast = 128;
// Above this magnitude, the transforms' gains could overflow a sum that direct convolution keeps finite.
constexpr float kMostMagnitude = 0x1p80F;

}  // namespace

// Fills `peaks_`, and returns whether any two pixels differ enough in magnitude to matter. Mostly none do, and then no
// tile needs its own check.
bool Winograd::has_uneven_pixels(const KernelCall& call, const Operands& operands) const {
  const int64_t channels = plan_.inputs;
  const int64_t pixels = plan_.batch * plan_.outer.in * plan_.inner.in;
  threads_.for_ranges(pixels, 4 + channels / kMaxLanes, [&](int64_t first, int64_t last, int /*worker*/) {
    isa_->peaks(static_cast<const float*>(operands.images) + first * channels, last - first, channels,
                peaks_.in(call) + first);
  });
  // Magnitudes compare as their bit patterns do, and the compiler vectorizes a loop over integers.
  int32_t least = INT32_MAX;
  int32_t most = 0;
  for (const float peak : std::span(peaks_.in(call), pixels)) {
    least = std::min(least, std::bit_cast<int32_t>(peak));
    most = std::max(most, std::bit_cast<int32_t>(peak));
  }
  return std::bit_cast<float>(most) > std::min(kMostMagnitude, kMostContrast * std::bit_cast<float>(least));
}

// Returns whether the tile has a pixel so large that it would spoil a result whose window does not contain it.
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
  // Returns the largest peak in a rectangle of the tile's lines and points.
  const auto largest = [&](int64_t line, int64_t line_count, int64_t point, int64_t point_count) {
    const int64_t first = std::max(point, points.first);
    const int64_t last = std::min(point + point_count, points.last);
    float peak = 0;
    for (int64_t j = std::max(line, lines.first); j < std::min(line + line_count, lines.last); ++j) {
      const float* row = image + lines.position(j) * outer.in_stride;
      float own = 0;
      for (int64_t i = first; i < last; ++i) own = std::max(own, row[points.position(i) * inner.in_stride]);
      peak = std::max(peak, own);
    }
    return peak;
  };
  const float peak = largest(0, outer.points(), 0, inner.points());
  if (peak > kMostMagnitude) return true;
  // Each square of `taps` by `taps` neighbouring windows shares one pixel. Nearly always that pixel is large enough to
  // clear them all at once.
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
  // Along each axis, outputs + taps - 1 = points. So a tile's outputs times its taps stay within kMostPoints^2 / 4.
  std::array<const void*, kMostPoints * kMostPoints / 4> runs;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::array<int64_t, kMostPoints> out_rows;                    // NOLINT(cppcoreguidelines-pro-type-member-init)
  for (int64_t row = 0; row < rows; ++row) {
    const int64_t y = at.outer + row / pixels * outer.dilation;
    const int64_t x = at.inner + row % pixels * inner.dilation;
    out_rows[row] = at.image * outer.out * inner.out + y * outer.out_stride + x * inner.out_stride;
    for (int64_t j = 0; j < outer.taps(); ++j) {
      for (int64_t i = 0; i < inner.taps(); ++i) {
        const int64_t u = outer.position(y, j);
        const int64_t v = inner.position(x, i);
        runs[(j * outer.tap_stride + i * inner.tap_stride) * rows + row] =
            outer.has(u) && inner.has(v) ? image + (u * outer.in_stride + v * inner.in_stride) * plan_.inputs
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

}  // namespace dragonet::cpu
