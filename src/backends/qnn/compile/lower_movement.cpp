#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/run/narrowing.h"
#include "ops/movement.h"

namespace dragonet::qnn {
namespace {

// A transposition simplified by dropping axes of size 1, and by merging the axes that stay neighbours.
struct MergedTranspose {
  MergedTranspose(const Shape& whole, const Dims& whole_order) {
    Dims kept;  // The input axes that matter, in the result's order.
    for (const int64_t axis : whole_order) {
      if (whole[axis] != 1) kept.push_back(axis);
    }
    Dims starts;  // Where in `kept` each merged input axis starts.
    int64_t previous = -2;
    for (int axis = 0; axis < whole.size(); ++axis) {
      if (whole[axis] == 1) continue;
      const int64_t at = std::ranges::find(kept, axis) - kept.begin();
      if (at != previous + 1) {
        starts.push_back(at);
        shape.push_back(1);
      }
      shape.back() *= whole[axis];
      previous = at;
    }
    order = Dims::iota(shape.size());
    std::ranges::sort(order, {}, [&](int64_t axis) { return starts[axis]; });
  }

  Shape shape;
  Dims order;
};

// Moves one axis into place at a time. Each such transposition merges to at most four axes.
Ref transpose_in_steps(Writer& w, Ref x, const Dims& order) {
  Dims now = Dims::iota(x.rank());
  for (int place = 0; place < order.size(); ++place) {
    const int64_t from = std::ranges::find(now, order[place]) - now.begin();
    Dims step = Dims::iota(x.rank());
    std::rotate(step.begin() + place, step.begin() + from, step.begin() + from + 1);
    x = transpose(w, x, step);
    now = now.permuted(step);
  }
  return x;
}

Ref write_slice(Writer& w, const ops::WriteSlice& op, const Ref& x, const Ref& part) {
  const int64_t size = x.shape[op.axis];
  const int64_t length = part.shape[op.axis];
  if (op.step != 1 && length > 1) {
    return take(w, concat(w, {x, part}, op.axis), op.axis, size, [&](int64_t i) {
      const int64_t steps = (i - op.start) / op.step;
      return (i - op.start) % op.step == 0 && steps >= 0 && steps < length ? size + steps : i;
    });
  }
  std::vector<Ref> parts = {part};
  if (op.start > 0) parts.insert(parts.begin(), slice(w, x, op.axis, 0, op.start));
  if (const int64_t end = op.start + length; end < size) parts.push_back(slice(w, x, op.axis, end, size - end));
  return concat(w, parts, op.axis);
}

Ref pad_axis(Writer& w, const Ref& x, int axis, const ops::Pad& op) {
  const int64_t size = x.shape[axis];
  const int64_t before = op.before[axis];
  if (op.mode != ops::PadMode::kConstant) {
    return take(w, x, axis, before + size + op.after[axis], [&](int64_t i) {
      const int64_t at = i - before;
      const int64_t edge = std::clamp<int64_t>(at, 0, size - 1);
      return op.mode == ops::PadMode::kReflect ? 2 * edge - at : edge;
    });
  }
  const auto border = [&](int64_t length) {
    Shape shape = x.shape;
    shape[axis] = length;
    return w.tabulate(x.element, shape, [&](int64_t /*index*/) { return op.value; });
  };
  std::vector<Ref> parts = {x};
  if (before > 0) parts.insert(parts.begin(), border(before));
  if (op.after[axis] > 0) parts.push_back(border(op.after[axis]));
  return concat(w, parts, axis);
}

Ref plain_concat(Writer& w, const std::vector<Ref>& parts, int64_t axis) {
  const AlongAxis view(parts[0].shape, axis);
  Shape result = parts[0].shape;
  result[axis] = 0;
  std::vector<Ref> inputs;
  for (const Ref& part : parts) {
    inputs.push_back(part.as(view.with_length(part.shape[axis])));
    result[axis] += part.shape[axis];
  }
  return w.emit("Concat", inputs, parts[0].element, view.with_length(result[axis]), {number("axis", view.axis)})
      .as(result);
}

// HTP turns a single quantized constant at the end of the last axis into a pad, which exposes stale memory. Two
// constants prevent that.
Ref concat_ending_in_constant(Writer& w, std::vector<Ref> parts, int64_t axis) {
  const Ref end = parts.back();
  if (const int64_t length = end.shape[axis]; length > 1) {
    parts.back() = w.constant(transformed(end.value(), ops::Slice{axis, 0, length - 1, 1}));
    parts.push_back(w.constant(transformed(end.value(), ops::Slice{axis, length - 1, 1, 1})));
    return plain_concat(w, parts, axis);
  }
  parts.push_back(end);
  const Ref longer = plain_concat(w, parts, axis);
  return slice(w, longer, axis, 0, longer.shape[axis] - 1);
}

}  // namespace

Ref pad(Writer& w, Ref x, const ops::Pad& op, const Shape& shape) {
  const bool pads_last = x.rank() > 0 && shape.back() != x.shape.back();
  if (op.mode == ops::PadMode::kConstant && is_real(x.element) && x.rank() <= kPlainRank &&
      !(pads_last && works_around("last_axis_pad"))) {
    std::vector<int64_t> amounts;
    for (int axis = 0; axis < x.rank(); ++axis) amounts.insert(amounts.end(), {op.before[axis], op.after[axis]});
    const Parameter value = x.encoding
                                ? Parameter{"pad_constant_value", Element::kInt32,
                                            static_cast<double>(x.encoding.quantize(static_cast<float>(op.value)))}
                                : real("pad_constant_value", w.dialect().stores_fp32 ? op.value : saturated(op.value));
    return w.emit("Pad", {x}, x.element, shape,
                  {number("scheme", 0), w.list("pad_amount", amounts, {x.rank(), 2}), value});
  }
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (shape[axis] != x.shape[axis]) x = pad_axis(w, x, axis, op);
  }
  return x;
}

AlongAxis::AlongAxis(const Shape& whole, int64_t along) : shape(whole), axis(along) {
  if (whole.size() <= kPlainRank) return;
  const AxisSplit split(whole, along);
  shape = {split.outer, split.length, split.inner};
  axis = 1;
}

Shape AlongAxis::with_length(int64_t length) const {
  Shape other = shape;
  other[axis] = length;
  return other;
}

Ref transpose(Writer& w, const Ref& x, const Dims& order) {
  const Shape result = x.shape.permuted(order);
  const MergedTranspose merged(x.shape, order);
  if (merged.shape.size() <= 1) return x.as(result);
  if (x.constant) return w.constant(transformed(x.value(), ops::Transpose{order})).as(result);
  if (x.rank() <= kPlainRank) return w.emit("Transpose", {x}, x.element, result, {w.list("perm", order)});
  if (merged.shape.size() > kMaxNpuRank) return transpose_in_steps(w, x.as(merged.shape), merged.order).as(result);
  return w
      .emit("Transpose", {x.as(merged.shape)}, x.element, merged.shape.permuted(merged.order),
            {w.list("perm", merged.order)})
      .as(result);
}

Ref slice(Writer& w, const Ref& x, int64_t axis, int64_t start, int64_t length, int64_t step) {
  if (length == 1) step = 1;
  if (step < 0) return take(w, x, axis, length, [&](int64_t i) { return start + i * step; });
  if (length == x.shape[axis]) return x;
  if (x.element == Element::kBool)
    return cast(w, slice(w, cast(w, x, Element::kFloat16), axis, start, length, step), x.element);
  const AlongAxis view(x.shape, axis);
  std::vector<int64_t> ranges;
  for (int i = 0; i < view.shape.size(); ++i) {
    if (i == view.axis) {
      ranges.insert(ranges.end(), {start, start + (length - 1) * step + 1, step});
    } else {
      ranges.insert(ranges.end(), {0, view.shape[i], 1});
    }
  }
  Shape result = x.shape;
  result[axis] = length;
  return w
      .emit("StridedSlice", {x.as(view.shape)}, x.element, view.with_length(length),
            {w.list("ranges", ranges, {view.shape.size(), 3}, Element::kInt32)})
      .as(result);
}

Ref expand(Writer& w, const Ref& x, const Shape& shape) {
  Ref wide = x.as(x.shape.with_rank(shape.size()));
  if (wide.shape == shape) return wide;
  const auto tile = [&](const Ref& part, const Shape& whole) {
    Dims multiples = whole;
    for (int axis = 0; axis < whole.size(); ++axis) multiples[axis] /= part.shape[axis];
    return w.emit("Tile", {part}, part.element, whole, {w.list("multiples", multiples)});
  };
  if (shape.size() <= kPlainRank) return tile(wide, shape);
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (wide.shape[axis] == shape[axis]) continue;
    const AlongAxis view(wide.shape, axis);
    Shape wider = wide.shape;
    wider[axis] = shape[axis];
    wide = tile(wide.as(view.shape), view.with_length(shape[axis])).as(wider);
  }
  return wide;
}

Ref concat(Writer& w, const std::vector<Ref>& parts, int64_t axis) {
  if (parts.size() == 1) return parts[0];
  const bool is_quantized =
      std::ranges::any_of(parts, [](const Ref& part) { return static_cast<bool>(part.encoding); });
  if (is_quantized && parts.back().constant && axis == parts[0].rank() - 1 && works_around("trailing_constant"))
    return concat_ending_in_constant(w, parts, axis);
  return plain_concat(w, parts, axis);
}

Lowered lower_movement(Writer& w, const NodeToLower& node) {
  const std::vector<Ref>& in = node.inputs;
  if (node.op.as<ops::Reshape>() != nullptr) return {in[0]};
  if (const auto* op = node.op.as<ops::Transpose>()) return {transpose(w, in[0], op->order)};
  if (const auto* op = node.op.as<ops::Slice>()) {
    if (node.feeds_conv && op->start > 0 && op->axis > 0 && op->axis < in[0].rank() - 1 &&
        works_around("crop_before_conv")) {
      return {take(w, in[0], op->axis, op->length, [&](int64_t i) { return op->start + i * op->step; })};
    }
    return {slice(w, in[0], op->axis, op->start, op->length, op->step)};
  }
  if (const auto* op = node.op.as<ops::WriteSlice>()) return {write_slice(w, *op, in[0], in[1])};
  if (const auto* op = node.op.as<ops::Expand>()) return {expand(w, in[0], op->shape)};
  if (const auto* op = node.op.as<ops::Concat>()) return {concat(w, in, op->axis)};
  if (const auto* op = node.op.as<ops::Pad>()) return {pad(w, in[0], *op, node.shape())};
  return {};
}

}  // namespace dragonet::qnn
