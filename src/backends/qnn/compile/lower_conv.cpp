#include "backends/qnn/compile/lowering.h"
#include "ops/conv.h"

namespace dragonet::qnn {
namespace {

using ops::kBias;
using ops::kWeight;

Ref zeros(Writer& w, Shape shape, int axis, int64_t length) {
  shape[axis] = length;
  return w.table(Element::kFloat16, shape, [](int64_t /*index*/) { return 0; });
}

// [O, kernel..., I] as QNN's [kernel..., I, O].
Ref filters(Writer& w, const Ref& weight) {
  return transpose(w, weight, Dims::iota(weight.rank()).slice(1, weight.rank()) + Dims{0});
}

// QNN wants the bias constant.
Ref with_bias(Writer& w, const char* type, const Ref& x, const Ref& weight, const Ref& bias, const Shape& shape,
              Parameters parameters) {
  if (x.encoding) {
    const auto [codes, steps] = integer_parameters(w, x.encoding, filters(w, weight), weight.rank() - 1, bias);
    return w.emit(type, {x, codes, steps}, x.element, shape, std::move(parameters));
  }
  const Ref given = bias.constant ? bias : zeros(w, bias.shape, 0, bias.shape[0]);
  const Ref result = w.emit(type, {x, filters(w, weight), given}, x.element, shape, std::move(parameters));
  return bias.constant ? result : binary(w, "add", result, bias);
}

// When the input under one dilated window outgrows its memory, HTP splits the channels and miscounts the bias.
// It holds images in blocks of 8 x 8 pixels, and the smallest NPU has 2 MB, of which the input gets only a part.
bool may_be_split(const ops::Window& window, const Shape& weight) {
  int64_t bytes = 2 * weight.back();
  for (int axis = 0; axis < window.stride.size(); ++axis)
    bytes *= round_up(window.extent(axis, weight[axis + 1]) + 7, 8);
  return !window.dilation.all_are(1) && bytes > (1 << 20);
}

Ref conv_inside(Writer& w, const ops::Conv& op, const std::vector<Ref>& in, const Shape& shape);

// A strided convolution as every so many results of an unstrided one.
Ref conv_then_skip(Writer& w, ops::Conv op, const std::vector<Ref>& in, const Shape& shape) {
  const Dims stride = std::exchange(op.window.stride, Dims::filled(op.window.stride.size(), 1));
  Shape dense = shape;
  for (int axis = 0; axis < stride.size(); ++axis) {
    dense[axis + 1] = in[0].shape[axis + 1] + op.window.pad_before[axis] + op.window.pad_after[axis] -
                      op.window.extent(axis, in[kWeight].shape[axis + 1]) + 1;
  }
  Ref result = conv_inside(w, op, in, dense);
  for (int axis = 0; axis < stride.size(); ++axis)
    result = slice(w, result, axis + 1, 0, shape[axis + 1], stride[axis]);
  return result;
}

Ref conv_inside(Writer& w, const ops::Conv& op, const std::vector<Ref>& in, const Shape& shape) {
  const Ref& x = in[0];
  const Ref& weight = in[kWeight];
  const ops::Window& window = op.window;
  Parameters parameters = {w.list("stride", window.stride), padding(w, window), w.list("dilation", window.dilation)};
  const bool depthwise = x.rank() == 4 && op.groups > 1 && op.groups == x.shape.back() && op.groups == shape.back();
  if (depthwise && !window.stride.all_are(1) && !window.dilation.all_are(1)) return conv_then_skip(w, op, in, shape);
  if (!depthwise) parameters.push_back(number("group", op.groups));
  const char* type = depthwise ? "DepthWiseConv2d" : (x.rank() == 4 ? "Conv2d" : "Conv3d");
  if (x.encoding || !may_be_split(window, weight.shape))
    return with_bias(w, type, x, weight, in[kBias], shape, std::move(parameters));
  const Ref sums =
      with_bias(w, type, x, weight, zeros(w, in[kBias].shape, 0, shape.back()), shape, std::move(parameters));
  return binary(w, "add", sums, in[kBias]);
}

// `length` rows along `axis` whose every pixel is the bias.
Ref bias_rows(Writer& w, const Ref& bias, Shape shape, int axis, int64_t length) {
  shape[axis] = length;
  if (!bias.constant) return expand(w, bias, shape);
  return w.table(bias.element, shape,
                 [&, values = bias.constant->view()](int64_t i) { return values.get(i % shape.back()); });
}

// When no window meets the input. That is still read, as a graph must use all of its inputs.
Ref only_bias(Writer& w, const std::vector<Ref>& in, const Shape& shape) {
  const Ref nothing = binary(w, "mul", slice(w, in[0].as({in[0].shape.product()}), 0, 0, 1), 0.0);
  return binary(w, "add", bias_rows(w, in[kBias], shape, 0, shape[0]), nothing);
}

// HTP miscomputes, or crashes on, a window that lies wholly in the padding, and folds any zeros that are put around
// the input back into padding. Such a window's result is just the bias, so only the others are computed.
Ref conv(Writer& w, ops::Conv op, std::vector<Ref> in, const Shape& shape) {
  Shape inner = shape;
  Dims leading = Dims::filled(shape.size(), 0);
  for (int axis = 1; axis < shape.size() - 1; ++axis) {
    const int64_t extent = op.window.extent(axis - 1, in[kWeight].shape[axis]);
    const int64_t stride = op.window.stride[axis - 1];
    int64_t& before = op.window.pad_before[axis - 1];
    int64_t& after = op.window.pad_after[axis - 1];
    if (std::max(before, after) < extent) continue;
    const int64_t size = in[0].shape[axis];
    leading[axis] = before < extent ? 0 : (before - extent) / stride + 1;
    inner[axis] = std::min(shape[axis], divide_up(before + size, stride)) - leading[axis];
    if (inner[axis] <= 0) return only_bias(w, in, shape);
    const int64_t start = leading[axis] * stride - before;
    const int64_t skipped = std::max<int64_t>(start, 0);
    if (skipped > 0) in[0] = take(w, in[0], axis, size - skipped, [&](int64_t i) { return skipped + i; });
    before = skipped - start;
    after = std::max<int64_t>(start + (inner[axis] - 1) * stride + extent - size, 0);
  }
  Ref result = conv_inside(w, op, in, inner);
  for (int axis = 1; axis < shape.size() - 1; ++axis) {
    const int64_t trailing = shape[axis] - inner[axis] - leading[axis];
    std::vector<Ref> parts = {result};
    if (leading[axis] > 0) parts.insert(parts.begin(), bias_rows(w, in[kBias], result.shape, axis, leading[axis]));
    if (trailing > 0) parts.push_back(bias_rows(w, in[kBias], result.shape, axis, trailing));
    result = concat(w, parts, axis);
  }
  return result;
}

// The same result from a plain convolution, over an input with zeros between its pixels.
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
  for (int axis = 0; axis < window.stride.size(); ++axis) {
    const int64_t taps = in[kWeight].shape[axis + 1];
    const auto [least, most] = std::minmax({window.pad_before[axis], window.pad_after[axis]});
    native &= least >= 0 && most < taps && window.stride[axis] <= taps;
  }
  if (!native) return conv_over_spread_input(w, op, in, shape);
  return with_bias(w, "TransposeConv2d", in[0], in[kWeight], in[kBias], shape,
                   {w.list("stride", window.stride), padding(w, window), number("group", 1)});
}

}  // namespace

Ref pointwise_conv(Writer& w, const Ref& x, const Ref& weight, const Ref& bias) {
  const ops::Conv op{{{1, 1}, {1, 1}, {0, 0}, {0, 0}}};
  return conv_inside(w, op, {x, weight.as({weight.shape[0], 1, 1, weight.shape[1]}), bias},
                     x.shape.slice(0, 3) + Shape{weight.shape[0]});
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
