#include "ops/op.h"

namespace dragonet {

Result<Types> Op::infer(TypeList inputs) const {
  Result<Types> outputs = self_->infer(inputs);
  if (!outputs.ok()) return outputs.error().within(cat(name(), "(", join(inputs), ")"));
  for (const TensorType& type : *outputs) DGN_TRY(type.validate());
  return outputs;
}

Status Op::evaluate(Views inputs, Views outputs) const {
  if (std::ranges::all_of(outputs, [](const TensorView& output) { return output.type.elements() == 0; })) return {};
  return self_->evaluate(inputs, outputs);
}

double Op::Concept::work(TypeList inputs, TypeList outputs) const {
  int64_t most = inputs.empty() ? 0 : inputs[0].elements();
  for (const TensorType& output : outputs) most = std::max(most, output.elements());
  return static_cast<double>(most);
}

ops::Interval Op::Concept::bound(ops::Intervals operands, TypeList inputs) const {
  const ops::Traits own = traits();
  if (own.decision == ops::Decision::kOrders) return {0, static_cast<double>(inputs[0].elements())};
  ops::Interval moved = own.selects ? operands[0] : ops::kNothing;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (own.moved.has(i)) moved = hull(moved, operands[i]);
  }
  return moved.low <= moved.high ? moved : ops::kEverything;
}

Status expect_inputs(TypeList inputs, size_t least, size_t most) {
  DGN_REQUIRE(inputs.size() >= least && inputs.size() <= most, "the operator does not take ", inputs.size(), " inputs");
  return {};
}

Status expect_same_dtype(TypeList inputs) {
  for (const TensorType& input : inputs)
    DGN_REQUIRE(input.dtype == inputs[0].dtype, "the inputs must all have one dtype");
  return {};
}

Status expect_floats(TypeList inputs) {
  DGN_REQUIRE(is_float(inputs[0].dtype), "the inputs must be floating-point tensors");
  return expect_same_dtype(inputs);
}

Status expect_axis(int64_t axis, const TensorType& type) {
  DGN_REQUIRE(axis >= 0 && axis < type.rank(), "axis ", axis, " is out of range for ", type);
  return {};
}

Result<Shape> broadcast(const Shape& a, const Shape& b) {
  const int rank = std::max(a.size(), b.size());
  Shape result = a.with_rank(rank);
  const Shape other = b.with_rank(rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
    DGN_REQUIRE(other[axis] == 1 || other[axis] == result[axis], a, " and ", b, " do not broadcast");
  }
  return result;
}

}  // namespace dragonet
