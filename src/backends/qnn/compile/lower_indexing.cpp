#include "backends/qnn/compile/lowering.h"
#include "base/strided.h"
#include "ops/indexing.h"

namespace dragonet::qnn {
namespace {

// Returns checked indices into an axis of `size`. With `wrap`, negative indices count from the end. HTP does not always
// notice an index that is out of range, so the graph reports it, and continues with a clamped index.
Ref checked(Writer& w, const Ref& indices, int64_t size, bool wrap) {
  const auto length = static_cast<double>(size);
  if (indices.constant) {
    const TensorView given = indices.constant->view();
    return w.tabulate(Element::kInt32, indices.shape, [&](int64_t i) {
      const double index = given.get(i) + (wrap && given.get(i) < 0 ? length : 0);
      if (index < 0 || index >= length) w.refuse("one of its fixed indices is out of range");
      return index;
    });
  }
  if (!wrap && !works_around("unchecked_index")) return indices;
  const std::string message = cat("an index is out of range for an axis of size ", size);
  // The CPU checks a graph input, because HTP would copy a whole fp16 embedding table for indices that it computed.
  if (!wrap && w.limit_input(indices, size, message)) return indices;
  const Ref given = indices.as({indices.shape.product()});
  const Ref inside = binary(w, "minimum", binary(w, "maximum", given, wrap ? -length : 0), length - 1);
  w.fail_run_if(reduce(w, "amax", cast(w, binary(w, "ne", inside, given), Element::kFloat16), {0}), message);
  return (wrap ? select(w, binary(w, "lt", inside, 0.0), binary(w, "add", inside, length), inside) : inside)
      .as(indices.shape);
}

// Returns the row that each point names when the indexed axes are flattened into one.
Ref rows_of_points(Writer& w, const Shape& shape, std::span<const Ref> indices) {
  const Shape flat = {indices[0].shape.product()};
  Ref rows = checked(w, indices[0].as(flat), shape[0], true);
  for (int axis = 1; axis < std::ssize(indices); ++axis) {
    rows = binary(w, "add", binary(w, "mul", rows, static_cast<double>(shape[axis])),
                  checked(w, indices[axis].as(flat), shape[axis], true));
  }
  return rows;
}

Ref as_table(const Ref& x, int64_t indexed_axes) {
  const int64_t rows = x.shape.slice(0, indexed_axes).product();
  return x.as({rows, x.shape.product() / rows});
}

// Returns the offset in a tensor of `shape` that each index along `axis` names.
Ref offsets_of_elements(Writer& w, const Shape& shape, const Ref& indices, int64_t axis) {
  Dims strides = dense_strides(shape);
  const auto step = static_cast<double>(std::exchange(strides[axis], 0));
  const Shape flat = {indices.shape.product()};
  Walk<1> walk(indices.shape, {strides});
  const Ref starts = w.tabulate(Element::kInt32, flat, [&](int64_t i) {
    walk.seek(i);
    return static_cast<double>(walk[0]);
  });
  return binary(w, "add", binary(w, "mul", checked(w, indices.as(flat), shape[axis], false), step), starts);
}

Ref scatter_rows(Writer& w, ops::Merge merge, const Ref& table, const Ref& rows, const Ref& values) {
  if (merge > ops::Merge::kSum) return w.refuse("the NPU scatters only by replacing or adding", table.shape);
  const int64_t count = rows.shape.product();
  return w.emit("ScatterNd", {table, rows.as({count, 1}), values.as({count, table.shape[1]})},
                {number("reduction", merge == ops::Merge::kSum ? 1 : 0)});
}

}  // namespace

Ref gather(Writer& w, const Ref& x, const Ref& indices, int64_t axis) {
  if (x.constant && indices.constant) {
    const auto taken = evaluate(ops::Gather{axis}, std::array{x.value(), indices.value()});
    if (taken.ok()) return w.constant(taken->front());
  }
  if (x.element == Element::kBool) return cast(w, gather(w, cast(w, x, Element::kFloat16), indices, axis), x.element);
  const Shape result = x.shape.slice(0, axis) + indices.shape + x.shape.slice(axis + 1, x.rank());
  // A quantized Gather is right for fewer than 32 indices, along the batch, and for pixels whose bytes do not divide
  // 32.
  const bool along_batch = axis == 0 && x.rank() >= kPlainRank;
  if (x.encoding && !along_batch && axis < x.rank() - 1 && indices.shape.product() >= 32 &&
      32 % (x.shape.back() * x.encoding.bits / 8) == 0 && works_around("narrow_gather"))
    return w.refuse("on integers, HTP miscomputes a long gather of narrow pixels", result);
  if (result.size() <= kPlainRank && x.rank() <= kPlainRank && indices.rank() > 0) {
    return w.emit("Gather", {x, indices}, x.element, result, {{"axis", Element::kInt32, static_cast<double>(axis)}});
  }
  const AlongAxis view(x.shape, axis);
  return gather(w, x.as(view.shape), indices.as({indices.shape.product()}), view.axis).as(result);
}

Ref take(Writer& w, const Ref& x, int64_t axis, int64_t length, const std::function<int64_t(int64_t)>& position_at) {
  return gather(w, x,
                w.tabulate(Element::kInt32, {length}, [&](int64_t i) { return static_cast<double>(position_at(i)); }),
                axis);
}

Lowered lower_indexing(Writer& w, const NodeToLower& node) {
  const std::vector<Ref>& in = node.inputs;
  if (const auto* op = node.op.as<ops::Gather>()) {
    return {gather(w, in[0], checked(w, in[1], in[0].shape[op->axis], op->wrap), op->axis)};
  }
  if (const auto* op = node.op.as<ops::GatherElements>()) {
    return {gather(w, as_table(in[0], in[0].rank()), offsets_of_elements(w, in[0].shape, in[1], op->axis), 0)};
  }
  if (node.op.as<ops::GatherPoints>() != nullptr) {
    return {
        gather(w, as_table(in[0], std::ssize(in) - 1), rows_of_points(w, in[0].shape, std::span(in).subspan(1)), 0)};
  }
  if (const auto* op = node.op.as<ops::ScatterElements>()) {
    return {scatter_rows(w, op->merge, as_table(in[0], in[0].rank()),
                         offsets_of_elements(w, in[0].shape, in[2], op->axis), in[1])};
  }
  if (const auto* op = node.op.as<ops::ScatterPoints>()) {
    return {scatter_rows(w, op->merge, as_table(in[0], std::ssize(in) - 2),
                         rows_of_points(w, in[0].shape, std::span(in).subspan(2)), in[1])};
  }
  return {};
}

}  // namespace dragonet::qnn
