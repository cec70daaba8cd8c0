// Lowers max and average pools.
#include "backends/qnn/compile/lowering.h"
#include "ops/pool.h"

namespace dragonet::qnn {
namespace {

using namespace ops;

// Computes a max pool along one axis, by gathering the elements that `taps_at(position)` names and reducing them.
Ref max_along(Writer& w, const Ref& x, int axis, int64_t length, auto taps_at) {
  int64_t most = 0;
  for (int64_t i = 0; i < length; ++i) {
    if (taps_at(i).count() == 0) return w.refuse("a window lies wholly in the padding", x.shape);
    most = std::max(most, taps_at(i).count());
  }
  // A short window repeats its last element.
  const Ref taken = take(w, x, axis, length * most, [&](int64_t i) {
    const Taps taps = taps_at(i / most);
    return taps.position(std::min(taps.first + i % most, taps.last - 1));
  });
  const AxisSplit split(x.shape, axis);
  Shape shape = x.shape;
  shape[axis] = length;
  return reduce(w, "amax", taken.as({split.outer, length, most, split.inner}), {2}).as(shape);
}

// Returns the factors that correct an average which divided by `assumed(region)`, or nothing if all are 1.
template <class AnyPool>
std::optional<Ref> correction(Writer& w, const AnyPool& op, const Shape& input, const Shape& output, auto assumed) {
  const Image image(output, true);
  std::vector<double> factors;
  for (int64_t pixel = 0; pixel < image.pixels(); ++pixel) {
    const Pool::Region region = op.region(image.point(pixel), Image(input, true).size);
    factors.push_back(assumed(region) / region.divisor);
  }
  if (std::ranges::count(factors, 1) == image.pixels()) return std::nullopt;
  return w.tabulate(Element::kFloat16, spatial_sizes(output, true) + Shape{1}, [&](int64_t i) { return factors[i]; });
}

double pixels_inside(const Pool::Region& region) {
  return static_cast<double>(region.taps[0].count() * region.taps[1].count() * region.taps[2].count());
}

// Computes any pool, one axis at a time.
template <class AnyPool>
Ref pool_by_axes(Writer& w, const AnyPool& op, const Ref& x, const Shape& shape) {
  Ref result = x;
  for (int axis = 1; axis < x.rank() - 1; ++axis) {
    const int coordinate = axis + 4 - x.rank();
    const auto taps_at = [&](int64_t position) {
      Image::Point point{};
      point[coordinate] = position;
      return op.region(point, Image(x.shape, true).size).taps[coordinate];
    };
    if (x.shape[axis] == 1 && shape[axis] == 1 && taps_at(0).count() == 1) continue;
    result = op.pooling == Pooling::kMax
                 ? max_along(w, result, axis, shape[axis], taps_at)
                 : mix_along(w, result, axis, shape[axis], [&](int64_t position, const auto& add) {
                     const Taps taps = taps_at(position);
                     for (int64_t tap = taps.first; tap < taps.last; ++tap)
                       add(taps.position(tap), 1 / static_cast<double>(taps.count()));
                   });
  }
  const auto factors =
      op.pooling == Pooling::kAverage ? correction(w, op, x.shape, shape, pixels_inside) : std::nullopt;
  return factors ? binary(w, "mul", result, *factors) : result;
}

// Whether the window is one of the few for which HTP's average pool is known to be right.
bool has_sound_average(const Shape& kernel, const Window& window, bool counts_padding, const Ref& x) {
  if (window.pad_before.all_are(0) && window.pad_after.all_are(0)) return x.encoding || kernel[1] <= 5;
  if (x.encoding && counts_padding && window.stride.all_are(1)) return true;
  return (kernel.all_are(2) || kernel.all_are(3) || kernel.all_are(5)) &&
         window.pad_before[0] == window.pad_before[1] && std::min(x.shape[1], x.shape[2]) >= kernel[0];
}

bool is_padded(const Window& window) { return !window.pad_before.all_are(0) || !window.pad_after.all_are(0); }

// Whether QNN's own two-dimensional pool can take this window.
bool fits_native_pool(const Pool& op, const Window& window, const Shape& image) {
  if (image.size() != 4 || !window.dilation.all_are(1)) return false;
  for (int axis = 0; axis < 2; ++axis) {
    if (window.pad_after[axis] >= op.kernel[axis]) return false;
    if (2 * window.pad_before[axis] >= op.kernel[axis] && works_around("pool_starts_in_padding")) return false;
    if (image[axis + 1] == 1 && op.kernel[axis] > 1 && works_around("pool_of_one_pixel_axis")) return false;
    if (is_padded(window) && op.kernel[axis] < window.stride[axis] && works_around("padded_pool_skips_pixels"))
      return false;
  }
  if (op.pooling == Pooling::kMax) return true;
  if (image[3] == 1 && works_around("average_of_one_channel")) return false;
  return image[2] > 1 || !works_around("average_of_one_column");
}

Ref pool(Writer& w, const Pool& op, const Ref& x, const Shape& shape) {
  Window window = op.window;
  for (int axis = 0; axis < op.kernel.size(); ++axis) {
    // Keeping only the padding that the last window needs also implements ceil_mode.
    const int64_t end = (shape[axis + 1] - 1) * window.stride[axis] + op.kernel[axis] - window.pad_before[axis];
    window.pad_after[axis] = std::max<int64_t>(end - x.shape[axis + 1], 0);
  }
  if (!fits_native_pool(op, window, x.shape)) return pool_by_axes(w, op, x, shape);
  Parameters parameters = {w.list("filter_size", op.kernel), w.list("stride", window.stride), padding(w, window)};
  if (op.pooling == Pooling::kMax) return w.emit("PoolMax2d", {x}, x.element, shape, parameters);

  const bool counts_padding = op.count_padding || op.divisor != 0;
  const bool padded = is_padded(window);
  const bool is_known_sound = has_sound_average(op.kernel, window, counts_padding, x);
  const bool overlaps = window.stride[0] < op.kernel[0] && window.stride[1] < op.kernel[1];
  if (x.encoding && (!is_known_sound || (padded && !window.stride.all_are(1) && !(counts_padding && overlaps))) &&
      works_around("integer_average_edges"))
    return w.refuse("on integers, HTP miscomputes some averages at the edges", shape);
  const bool is_sound = is_known_sound || x.encoding || !works_around("fp16_average_window");
  if (!is_sound && !padded && op.divisor == 0 && op.kernel == x.shape.slice(1, 3)) return reduce(w, "mean", x, {1, 2});
  // A matmul for each axis is less work than this many taps. For a long signal, its matrix would be too large.
  if (!is_sound && std::min(op.kernel[0], op.kernel[1]) > 7) return pool_by_axes(w, op, x, shape);
  parameters.push_back(flag("count_pad_for_edges", counts_padding));
  const Ref average = is_sound ? w.emit("PoolAvg2d", {x}, x.element, shape, parameters)
                               : average_by_conv(w, x, op.kernel, window, shape);
  const auto factors = correction(w, op, x.shape, shape, [&](const Pool::Region& region) {
    return counts_padding || !is_sound ? static_cast<double>(op.kernel.product()) : pixels_inside(region);
  });
  return factors ? binary(w, "mul", average, *factors) : average;
}

Ref adaptive_pool(Writer& w, const AdaptivePool& op, const Ref& x, const Shape& shape) {
  const int axes = op.size.size();
  if (op.size.all_are(1))
    return reduce(w, op.pooling == Pooling::kMax ? "amax" : "mean", x, Dims::iota(axes + 1).slice(1, axes + 1));
  Shape kernel;
  for (int axis = 0; axis < axes; ++axis) {
    if (x.shape[axis + 1] % op.size[axis] != 0) return pool_by_axes(w, op, x, shape);
    kernel.push_back(x.shape[axis + 1] / op.size[axis]);
  }
  if (kernel.all_are(1)) return x;
  const Window window{kernel, Dims::filled(axes, 1), Dims::filled(axes, 0), Dims::filled(axes, 0)};
  return pool(w, {.pooling = op.pooling, .kernel = kernel, .window = window, .channels_last = true}, x, shape);
}

}  // namespace

Lowered lower_pool(Writer& w, const NodeToLower& node) {
  if (node.inputs.empty() || !is_real(node.inputs[0].element) || !is_float(node.outputs[0].dtype)) return {};
  if (const auto* op = node.op.as<Pool>()) return {pool(w, *op, node.inputs[0], node.shape())};
  if (const auto* op = node.op.as<AdaptivePool>()) return {adaptive_pool(w, *op, node.inputs[0], node.shape())};
  return {};
}

}  // namespace dragonet::qnn
