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

// By concatenation, because Qualcomm's compiler would fold a Pad back into the convolution.
Ref with_zeros(Writer& w, const Ref& x, int axis, int64_t before, int64_t after) {
  std::vector<Ref> parts = {x};
  if (before > 0) parts.insert(parts.begin(), zeros(w, x.shape, axis, before));
  if (after > 0) parts.push_back(zeros(w, x.shape, axis, after));
  return concat(w, parts, axis);
}

// Puts `gap` zeros between neighbouring elements.
Ref spread(Writer& w, const Ref& x, int axis, int64_t gap) {
  const int64_t size = x.shape[axis];
  if (gap == 0 || size == 1) return x;
  const AxisSplit split(x.shape, axis);
  Shape shape = x.shape;
  shape[axis] = (size - 1) * (gap + 1) + 1;
  if (x.constant) {
    const TensorView values = x.constant->view();
    return w.table(x.element, shape, [&](int64_t i) {
      const int64_t at = i / split.inner % shape[axis];
      const int64_t row = i / split.inner / shape[axis] * size + at / (gap + 1);
      return at % (gap + 1) == 0 ? values.get(row * split.inner + i % split.inner) : 0;
    });
  }
  const Ref spaced = with_zeros(w, x.as({split.outer, size, 1, split.inner}), 2, 0, gap);
  return slice(w, spaced.as({split.outer, size * (gap + 1), split.inner}), 1, 0, shape[axis]).as(shape);
}

// [O, kernel..., I] as QNN's [kernel..., I, O].
Ref filters(Writer& w, const Ref& weight) {
  return transpose(w, weight, Dims::iota(weight.rank()).slice(1, weight.rank()) + Dims{0});
}

// QNN wants the bias constant.
Ref with_bias(Writer& w, const char* type, const Ref& x, const Ref& weight, const Ref& bias, const Shape& shape,
              Parameters parameters) {
  const Ref given = bias.constant ? bias : zeros(w, bias.shape, 0, bias.shape[0]);
  const Ref result = w.emit(type, {x, filters(w, weight), given}, x.element, shape, std::move(parameters));
  return bias.constant ? result : binary(w, "add", result, bias);
}

Ref conv(Writer& w, const ops::Conv& op, const std::vector<Ref>& in, const Shape& shape) {
  Ref x = in[0];
  const Ref& weight = in[kWeight];
  ops::Window window = op.window;
  for (int axis = 0; axis < window.stride.size(); ++axis) {
    // HTP silently miscomputes some windows that lie wholly in the padding.
    const int64_t most = window.extent(axis, weight.shape[axis + 1]) - 1;
    const int64_t before = std::max<int64_t>(window.pad_before[axis] - most, 0);
    const int64_t after = std::max<int64_t>(window.pad_after[axis] - most, 0);
    x = with_zeros(w, x, axis + 1, before, after);
    window.pad_before[axis] -= before;
    window.pad_after[axis] -= after;
  }
  Parameters parameters = {w.list("stride", window.stride), padding(w, window), w.list("dilation", window.dilation)};
  const bool depthwise = x.rank() == 4 && op.groups > 1 && op.groups == x.shape.back() && op.groups == shape.back();
  if (!depthwise) parameters.push_back(number("group", op.groups));
  const char* type = depthwise ? "DepthWiseConv2d" : (x.rank() == 4 ? "Conv2d" : "Conv3d");
  return with_bias(w, type, x, weight, in[kBias], shape, std::move(parameters));
}

// The same result from a plain convolution, over an input with zeros between its pixels.
Ref conv_over_spread_input(Writer& w, const ops::ConvTranspose& op, std::vector<Ref> in, const Shape& shape) {
  ops::Conv plain = op;
  for (int axis = 0; axis < op.window.stride.size(); ++axis) {
    const int64_t taps = in[kWeight].shape[axis + 1];
    const int64_t reach = op.window.extent(axis, taps) - 1;
    const int64_t before = reach - op.window.pad_before[axis];
    const int64_t after = reach - op.window.pad_after[axis];
    const Ref image = spread(w, in[0], axis + 1, op.window.stride[axis] - 1);
    const int64_t start = std::max<int64_t>(-before, 0);
    const int64_t length = image.shape[axis + 1] - start + std::min<int64_t>(after, 0);
    if (length <= 0) return w.refuse("its padding crops all of its input", shape);
    in[0] = slice(w, image, axis + 1, start, length);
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
    const auto [least, most] = std::minmax(window.pad_before[axis], window.pad_after[axis]);
    native &= least >= 0 && most < taps && window.stride[axis] <= taps;
  }
  if (!native) return conv_over_spread_input(w, op, in, shape);
  return with_bias(w, "TransposeConv2d", in[0], in[kWeight], in[kBias], shape,
                   {w.list("stride", window.stride), padding(w, window), number("group", 1)});
}

}  // namespace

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
