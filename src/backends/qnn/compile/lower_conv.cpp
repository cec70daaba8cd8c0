#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/compile/rewrites.h"
#include "ops/conv.h"

namespace dragonet::qnn {
namespace {

using ops::kBias;
using ops::kWeight;

Ref zeros(Writer& w, Shape shape, int axis, int64_t length) {
  shape[axis] = length;
  return w.tabulate(Element::kFloat16, shape, [](int64_t /*index*/) { return 0; });
}

// Transposes a weight from [O, kernel..., I] to QNN's [kernel..., I, O].
Ref filters(Writer& w, const Ref& weight) {
  return transpose(w, weight, Dims::iota(weight.rank()).slice(1, weight.rank()) + Dims{0});
}

// Emits a convolution. QNN needs a constant bias, so a computed one is added afterwards.
Ref with_bias(Writer& w, const char* type, const Ref& x, const Ref& weight, const Ref& bias, const Shape& shape,
              Parameters parameters) {
  if (x.encoding) {
    const auto [quantized, quantized_bias] =
        integer_parameters(w, x.encoding, filters(w, weight), weight.rank() - 1, bias);
    return w.emit(type, {x, quantized, quantized_bias}, x.element, shape, std::move(parameters));
  }
  const Ref given = bias.constant ? bias : zeros(w, bias.shape, 0, bias.shape[0]);
  const Ref result = w.emit(type, {x, filters(w, weight), given}, x.element, shape, std::move(parameters));
  return bias.constant ? result : binary(w, "add", result, bias);
}

// Whether HTP may split the channels because the input under one dilated window outgrows VTCM. HTP stores images in
// blocks of 8 x 8 pixels. The smallest NPU has 2 MB, of which the input gets only a part.
bool may_be_split(const ops::Window& window, const Shape& weight) {
  int64_t bytes = 2 * weight.back();
  for (int axis = 0; axis < window.stride.size(); ++axis)
    bytes *= round_up(window.extent(axis, weight[axis + 1]) + 7, 8);
  return !window.dilation.all_are(1) && bytes > (1 << 20) && works_around("wide_dilation_bias");
}

Ref emit_conv(Writer& w, const ops::Conv& op, const std::vector<Ref>& in, const Shape& shape);

// Computes a strided convolution with a stride of 1, and subsamples the result.
Ref conv_then_skip(Writer& w, ops::Conv op, const std::vector<Ref>& in, const Shape& shape) {
  const Dims stride = std::exchange(op.window.stride, Dims::filled(op.window.stride.size(), 1));
  Shape dense = shape;
  for (int axis = 0; axis < stride.size(); ++axis) {
    dense[axis + 1] = in[0].shape[axis + 1] + op.window.pad_before[axis] + op.window.pad_after[axis] -
                      op.window.extent(axis, in[kWeight].shape[axis + 1]) + 1;
  }
  Ref result = emit_conv(w, op, in, dense);
  for (int axis = 0; axis < stride.size(); ++axis)
    result = slice(w, result, axis + 1, 0, shape[axis + 1], stride[axis]);
  return result;
}

// Computes a 1x1 convolution for each tap, shifts the results into place and adds them. This replaces a window that HTP
// would split, which is ten times slower.
Ref conv_by_taps(Writer& w, const ops::Window& window, const std::vector<Ref>& in, const Shape& shape) {
  const Shape& taps = in[kWeight].shape;
  Ref sum = in[kBias];
  for (int64_t tap = 0; tap < taps[1] * taps[2]; ++tap) {
    const Ref weight =
        take(w, in[kWeight].as({taps[0], taps[1] * taps[2], taps[3]}), 1, 1, [&](int64_t /*index*/) { return tap; });
    Dims start = {0, 0};
    Dims length = {0, 0};
    ops::Pad border{{0, 0, 0, 0}, {0, 0, 0, 0}};
    for (int axis = 0; axis < 2; ++axis) {
      const int64_t shift =
          (axis == 0 ? tap / taps[2] : tap % taps[2]) * window.dilation[axis] - window.pad_before[axis];
      start[axis] = std::max<int64_t>(shift, 0);
      border.before[axis + 1] = start[axis] - shift;
      length[axis] = std::min(in[0].shape[axis + 1], shape[axis + 1] + shift) - start[axis];
      border.after[axis + 1] = shape[axis + 1] - border.before[axis + 1] - length[axis];
    }
    if (length[0] <= 0 || length[1] <= 0) continue;
    Ref part = pointwise_conv(w, in[0], weight.as({taps[0], taps[3]}), zeros(w, in[kBias].shape, 0, taps[0]));
    for (int axis = 0; axis < 2; ++axis) part = slice(w, part, axis + 1, start[axis], length[axis]);
    sum = binary(w, "add", part.shape == shape ? part : pad(w, part, border, shape), sum);
  }
  return expand(w, sum, shape);
}

// Whether a dilated convolution is faster as a plain convolution of each phase. A phase is the sub-image of the pixels
// that lie one dilation apart.
bool has_large_phases(const ops::Window& window, const Shape& image) {
  // Smaller phases would leave most of each block of 8 x 8 pixels empty.
  constexpr int64_t kLeastSide = 6;
  if (image.size() != 4 || window.dilation.all_are(1) || !window.stride.all_are(1)) return false;
  return std::ranges::all_of(std::array{0, 1}, [&](int axis) {
    const int64_t step = window.dilation[axis];
    return window.pad_before[axis] % step == 0 && window.pad_after[axis] % step == 0 &&
           image[axis + 1] >= kLeastSide * step;
  });
}

Ref conv_of_phases(Writer& w, ops::Conv op, std::vector<Ref> in, const Shape& shape) {
  const Dims steps = std::exchange(op.window.dilation, {1, 1});
  ops::Pad border{{0, 0, 0, 0}, {0, 0, 0, 0}};
  Shape image = in[0].shape;
  Shape result = shape;
  Shape image_phases = {image[0] * steps.product(), 0, 0, image[3]};
  Shape result_phases = {image_phases[0], 0, 0, shape[3]};
  for (int axis = 1; axis < 3; ++axis) {
    const int64_t step = steps[axis - 1];
    border.after[axis] = round_up(image[axis], step) - image[axis];
    image_phases[axis] = (image[axis] += border.after[axis]) / step;
    result_phases[axis] = (result[axis] += border.after[axis]) / step;
    op.window.pad_before[axis - 1] /= step;
    op.window.pad_after[axis - 1] /= step;
  }
  if (image != in[0].shape) in[0] = pad(w, in[0], border, image);
  in[0] = w.emit("SpaceToBatch", {in[0]}, in[0].element, image_phases, {w.list("block_size", steps)});
  const Ref phases = emit_conv(w, op, in, result_phases);
  const Ref whole = w.emit("BatchToSpace", {phases}, phases.element, result, {w.list("block_size", steps)});
  return slice(w, slice(w, whole, 1, 0, shape[1]), 2, 0, shape[2]);
}

// Computes the same convolution with half the stride, after a space-to-depth of 2 x 2 pixels.
Ref conv_after_space_to_depth(Writer& w, ops::Conv op, const std::vector<Ref>& in, const Shape& shape) {
  const Shape& image = in[0].shape;
  const Shape& given = in[kWeight].shape;
  const Shape folded = {image[0], image[1] / 2, image[2] / 2, 4 * image[3]};
  Shape taps = {given[0], 0, 0, folded[3]};
  Dims added = {0, 0};  // Leading taps of zero that make the window start at an even pixel.
  for (int axis = 0; axis < 2; ++axis) {
    int64_t& before = op.window.pad_before[axis];
    added[axis] = before % 2;
    taps[axis + 1] = divide_up(added[axis] + given[axis + 1], 2);
    before = divide_up(before, 2);
    const int64_t end = (shape[axis + 1] - 1) * (op.window.stride[axis] /= 2) + taps[axis + 1] - before;
    op.window.pad_after[axis] = std::max<int64_t>(end - folded[axis + 1], 0);
  }
  const Ref weight = w.tabulate(in[kWeight].element, taps, [&, values = in[kWeight].value().view()](int64_t i) {
    const int64_t channel = i % image[3];
    const int64_t corner = i / image[3] % 4;
    const int64_t tap = i / taps[3];
    const int64_t row = 2 * (tap / taps[2] % taps[1]) + corner / 2 - added[0];
    const int64_t column = 2 * (tap % taps[2]) + corner % 2 - added[1];
    if (row < 0 || row >= given[1] || column < 0 || column >= given[2]) return 0.0;
    return values.get(((tap / (taps[1] * taps[2]) * given[1] + row) * given[2] + column) * given[3] + channel);
  });
  const Ref squares =
      w.emit("SpaceToDepth", {in[0]}, in[0].element, folded, {w.list("block_size", Dims{2, 2}), number("mode", 0)});
  return with_bias(w, "Conv2d", squares, weight, in[kBias], shape,
                   {w.list("stride", op.window.stride), padding(w, op.window), w.list("dilation", op.window.dilation),
                    number("group", 1)});
}

bool suits_space_to_depth(const Writer& w, const ops::Conv& op, const std::vector<Ref>& in) {
  const Shape& image = in[0].shape;
  return w.tactics().fold_stems && is_stem(op, image.back(), in[0].encoding.bits) && in[kWeight].constant &&
         !in[0].constant && image[1] % 2 == 0 && image[2] % 2 == 0 && in[kWeight].shape[1] > 1 &&
         in[kWeight].shape[2] > 1;
}

// Computes the same depthwise convolution with taps of zero in place of its dilation.
Ref conv_with_spread_taps(Writer& w, ops::Conv op, std::vector<Ref> in, const Shape& shape) {
  const Shape given = in[kWeight].shape;
  const Shape taps = {given[0], op.window.extent(0, given[1]), op.window.extent(1, given[2]), 1};
  const Dims steps = std::exchange(op.window.dilation, {1, 1});
  in[kWeight] = w.tabulate(in[kWeight].element, taps, [&, values = in[kWeight].value().view()](int64_t i) {
    const int64_t row = i / taps[2] % taps[1];
    const int64_t column = i % taps[2];
    if (row % steps[0] != 0 || column % steps[1] != 0) return 0.0;
    return values.get((i / (taps[1] * taps[2]) * given[1] + row / steps[0]) * given[2] + column / steps[1]);
  });
  return emit_conv(w, op, in, shape);
}

// In fp16, HTP folds a single row into eight rows if the convolution keeps its length. A window then sees only as far
// as the next of those rows.
bool reaches_past_folded_rows(const ops::Window& window, const Ref& x, const Shape& result) {
  return !x.encoding && x.rank() == 4 && x.shape[1] == 1 && x.shape[2] % 8 == 0 && result[2] == x.shape[2] &&
         window.stride[1] == 1 && std::max(window.pad_before[1], window.pad_after[1]) > x.shape[2] / 8;
}

// The spare column lies on the side with less padding, where its window still meets the input.
Ref conv_with_spare_column(Writer& w, ops::Conv op, const std::vector<Ref>& in, const Shape& shape) {
  const bool leads = op.window.pad_before[1] < op.window.pad_after[1];
  ++(leads ? op.window.pad_before : op.window.pad_after)[1];
  Shape wider = shape;
  ++wider[2];
  return slice(w, emit_conv(w, op, in, wider), 2, leads ? 1 : 0, shape[2]);
}

Ref emit_conv(Writer& w, const ops::Conv& op, const std::vector<Ref>& in, const Shape& shape) {
  if (suits_space_to_depth(w, op, in)) return conv_after_space_to_depth(w, op, in, shape);
  const Ref& x = in[0];
  const Ref& weight = in[kWeight];
  const ops::Window& window = op.window;
  if ((x.encoding ? w.tactics().split_integer_phases : w.tactics().split_float_phases) &&
      has_large_phases(window, x.shape))
    return conv_of_phases(w, op, in, shape);
  if (w.tactics().add_up_taps && !x.encoding && weight.constant && x.rank() == 4 && op.groups == 1 &&
      window.stride.all_are(1) && may_be_split(window, weight.shape))
    return conv_by_taps(w, window, in, shape);
  Parameters parameters = {w.list("stride", window.stride), padding(w, window), w.list("dilation", window.dilation)};
  const bool depthwise = x.rank() == 4 && op.groups > 1 && op.groups == x.shape.back() && op.groups == shape.back();
  // HTP's depthwise convolutions are reliable up to this many taps along an axis.
  constexpr int64_t kMostReliableTaps = 7;
  const bool is_large = std::min(weight.shape[1], weight.shape[2]) > kMostReliableTaps;
  if (depthwise && x.encoding && is_large && works_around("large_integer_depthwise"))
    return w.refuse("on integers, HTP miscomputes some depthwise convolutions beyond 7 x 7", shape);
  if (depthwise && !x.encoding && weight.constant && !window.dilation.all_are(1) &&
      std::max(weight.shape[1], weight.shape[2]) > kMostReliableTaps && works_around("dilated_depthwise"))
    return conv_with_spread_taps(w, op, in, shape);
  const bool skips_pixels = weight.shape[1] < window.stride[0] || weight.shape[2] < window.stride[1];
  if (depthwise && !window.stride.all_are(1) && (is_large || !window.dilation.all_are(1) || skips_pixels) &&
      works_around("strided_depthwise"))
    return conv_then_skip(w, op, in, shape);
  if (!depthwise && reaches_past_folded_rows(window, x, shape) && works_around("folded_row_padding"))
    return conv_with_spare_column(w, op, in, shape);
  if (!depthwise) parameters.push_back(number("group", op.groups));
  const char* type = depthwise ? "DepthWiseConv2d" : (x.rank() == 4 ? "Conv2d" : "Conv3d");
  if (x.encoding || !may_be_split(window, weight.shape))
    return with_bias(w, type, x, weight, in[kBias], shape, std::move(parameters));
  const Ref unbiased =
      with_bias(w, type, x, weight, zeros(w, in[kBias].shape, 0, shape.back()), shape, std::move(parameters));
  return binary(w, "add", unbiased, in[kBias]);
}

// Returns `length` rows along `axis` in which every pixel is the bias.
Ref bias_rows(Writer& w, const Ref& bias, Shape shape, int axis, int64_t length) {
  shape[axis] = length;
  if (!bias.constant) return expand(w, bias, shape);
  return w.tabulate(bias.element, shape,
                    [&, values = bias.constant->view()](int64_t i) { return values.get(i % shape.back()); });
}

// Returns the result for when no window meets the input. The input is still read, because a QNN graph must use all of
// its inputs.
Ref only_bias(Writer& w, const std::vector<Ref>& in, const Shape& shape) {
  const Ref nothing = binary(w, "mul", slice(w, in[0].as({in[0].shape.product()}), 0, 0, 1), 0.0);
  return binary(w, "add", bias_rows(w, in[kBias], shape, 0, shape[0]), nothing);
}

// Drops the outer taps that only ever meet padding, as most of a wide dilation's do on a small image.
void drop_idle_taps(Writer& w, ops::Window& window, const Shape& image, Ref& weight, const Shape& result) {
  for (int axis = 0; axis < window.stride.size() && weight.constant; ++axis) {
    const int64_t dilation = window.dilation[axis];
    const int64_t last_start = (result[axis + 1] - 1) * window.stride[axis] - window.pad_before[axis];
    const int64_t first = divide_up(std::max<int64_t>(-last_start, 0), dilation);
    const int64_t end =
        std::min(weight.shape[axis + 1], divide_up(image[axis + 1] + window.pad_before[axis], dilation));
    const int64_t dropped_after = (weight.shape[axis + 1] - end) * dilation;
    // Padding cannot become a crop.
    if (first >= end || end - first == weight.shape[axis + 1] || first * dilation > window.pad_before[axis] ||
        dropped_after > window.pad_after[axis])
      continue;
    weight = take(w, weight, axis + 1, end - first, [&](int64_t i) { return first + i; });
    window.pad_before[axis] -= first * dilation;
    window.pad_after[axis] -= dropped_after;
    if (end - first == 1) window.dilation[axis] = 1;
  }
}

// Lowers a convolution, after trimming the windows that HTP gets wrong. A window that lies wholly in the padding gives
// just the bias, so only the other windows are computed. Explicit zeros around the input would not help, since HTP
// folds them back into padding.
Ref conv(Writer& w, ops::Conv op, std::vector<Ref> in, const Shape& shape) {
  drop_idle_taps(w, op.window, in[0].shape, in[kWeight], shape);
  Shape inner = shape;
  Dims leading = Dims::filled(shape.size(), 0);
  Dims twice = leading;
  for (int axis = 1; axis < shape.size() - 1; ++axis) {
    const int64_t extent = op.window.extent(axis - 1, in[kWeight].shape[axis]);
    const int64_t stride = op.window.stride[axis - 1];
    int64_t& before = op.window.pad_before[axis - 1];
    int64_t& after = op.window.pad_after[axis - 1];
    const int64_t size = in[0].shape[axis];
    int64_t& dilation = op.window.dilation[axis - 1];
    if (extent == 1 && dilation > 1 && works_around("dilated_single_tap")) dilation = 1;
    const bool trims_padding = std::max(before, after) >= extent && works_around("window_in_padding");
    const bool trims_stride = stride > 1 && (size == 1 || shape[axis] == 1) && works_around("stride_of_one_window");
    if (!trims_padding && !trims_stride) continue;
    leading[axis] = before < extent ? 0 : (before - extent) / stride + 1;
    inner[axis] = std::min(shape[axis], divide_up(before + size, stride)) - leading[axis];
    if (inner[axis] <= 0) return only_bias(w, in, shape);
    const int64_t start = leading[axis] * stride - before;
    const int64_t skipped = std::max<int64_t>(start, 0);
    // An axis with one window keeps only what that window sees, and loses its stride.
    const int64_t kept = (inner[axis] == 1 ? std::min(size, start + extent) : size) - skipped;
    if (inner[axis] == 1) op.window.stride[axis - 1] = 1;
    // HTP treats a gather of one row as a crop, and folds that wrongly. Gathering the row twice prevents the fold.
    if (extent == 1 && inner[axis] == 1 && size > 1 && shape[axis] > 1 && works_around("lone_row_beside_bias")) {
      in[0] = take(w, in[0], axis, 2, [&](int64_t /*index*/) { return skipped; });
      before = after = 0;
      twice[axis] = 1;
      continue;
    }
    if (kept < size) in[0] = take(w, in[0], axis, kept, [&](int64_t i) { return skipped + i; });
    before = skipped - start;
    after = std::max<int64_t>(start + (inner[axis] - 1) * stride + extent - size, 0);
  }
  Shape computed = inner;
  for (int axis = 0; axis < shape.size(); ++axis) computed[axis] += twice[axis];
  if (in[0].encoding.bits == 16 && in[kWeight].shape.slice(1, shape.size()).all_are(1) && op.groups > 1 &&
      inner != shape && works_around("padded_1x1_depthwise"))
    return w.refuse("in 16 bits, HTP miscomputes a padded depthwise convolution of one tap", shape);
  Ref result = emit_conv(w, op, in, computed);
  for (int axis = 1; axis < shape.size() - 1; ++axis) {
    const int64_t trailing = shape[axis] - inner[axis] - leading[axis];
    std::vector<Ref> parts = {result};
    if (leading[axis] > 0) parts.insert(parts.begin(), bias_rows(w, in[kBias], result.shape, axis, leading[axis]));
    if (trailing > 0) parts.push_back(bias_rows(w, in[kBias], result.shape, axis, trailing));
    result = concat(w, parts, axis);
    if (twice[axis] != 0)
      result = take(w, result, axis, shape[axis], [&](int64_t i) { return i <= leading[axis] ? i : i + 1; });
  }
  return result;
}

// Computes a transposed convolution as a plain one, over an input with zeros between its pixels.
Ref conv_over_spread_input(Writer& w, const ops::ConvTranspose& op, std::vector<Ref> in, const Shape& shape) {
  ops::Conv plain = op;
  for (int axis = 0; axis < op.window.stride.size(); ++axis) {
    const int64_t taps = in[kWeight].shape[axis + 1];
    const int64_t reach = op.window.extent(axis, taps) - 1;
    const int64_t before = reach - op.window.pad_before[axis];
    const int64_t after = reach - op.window.pad_after[axis];
    const int64_t size = in[0].shape[axis + 1];
    const int64_t stride = op.window.stride[axis];
    const int64_t start = std::max<int64_t>(-before, 0);
    const int64_t length = (size - 1) * stride + 1 - start + std::min<int64_t>(after, 0);
    if (length <= 0) return only_bias(w, in, shape);
    if (stride > 1) in[0] = concat(w, {in[0], zeros(w, in[0].shape, axis + 1, 1)}, axis + 1);
    if (stride > 1 || length < size) {
      in[0] = take(w, in[0], axis + 1, length,
                   [&](int64_t i) { return (start + i) % stride == 0 ? (start + i) / stride : size; });
    }
    in[kWeight] = slice(w, in[kWeight], axis + 1, taps - 1, taps, -1);
    plain.window.stride[axis] = 1;
    plain.window.pad_before[axis] = std::max<int64_t>(before, 0);
    plain.window.pad_after[axis] = std::max<int64_t>(after, 0);
  }
  return conv(w, plain, in, shape);
}

Ref conv_transpose(Writer& w, const ops::ConvTranspose& op, const std::vector<Ref>& in, const Shape& shape) {
  const ops::Window& window = op.window;
  bool native = in[0].rank() == 4 && op.groups == 1 && window.dilation.all_are(1);
  bool has_gaps = false;
  for (int axis = 0; axis < window.stride.size(); ++axis) {
    const int64_t taps = in[kWeight].shape[axis + 1];
    const auto [least, most] = std::minmax({window.pad_before[axis], window.pad_after[axis]});
    native &= least >= 0;
    has_gaps |= most >= taps || window.stride[axis] > taps;
  }
  if (!native || (has_gaps && works_around("transposed_conv_gaps"))) return conv_over_spread_input(w, op, in, shape);
  return with_bias(w, "TransposeConv2d", in[0], in[kWeight], in[kBias], shape,
                   {w.list("stride", window.stride), padding(w, window), number("group", 1)});
}

}  // namespace

Ref pointwise_conv(Writer& w, const Ref& x, const Ref& weight, const Ref& bias) {
  const ops::Conv op{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}};
  return emit_conv(w, op, {x, weight.as({weight.shape[0], 1, 1, weight.shape[1]}), bias},
                   x.shape.slice(0, 3) + Shape{weight.shape[0]});
}

Ref average_by_conv(Writer& w, const Ref& x, const Shape& kernel, const ops::Window& window, const Shape& shape) {
  const int64_t channels = x.shape.back();
  const Ref weight = w.tabulate(Element::kFloat16, Shape{channels} + kernel + Shape{1},
                                [&](int64_t /*index*/) { return 1 / static_cast<double>(kernel.product()); });
  return conv(w, {window, channels, true}, {x, weight, zeros(w, {channels}, 0, channels)}, shape);
}

Parameter padding(Writer& w, const ops::Window& window) {
  std::vector<int64_t> amounts;
  for (int axis = 0; axis < window.stride.size(); ++axis) {
    amounts.insert(amounts.end(), {window.pad_before[axis], window.pad_after[axis]});
  }
  return w.list("pad_amount", amounts, {window.stride.size(), 2});
}

Lowered lower_conv(Writer& w, const NodeToLower& node) {
  if (const auto* op = node.op.as<ops::Conv>())
    return {unary(w, op->activation, conv(w, *op, node.inputs, node.shape()))};
  if (const auto* op = node.op.as<ops::ConvTranspose>()) {
    return {unary(w, op->activation, conv_transpose(w, *op, node.inputs, node.shape()))};
  }
  return {};
}

}  // namespace dragonet::qnn
