#include "ops/strided_attention.h"

#include <cmath>
#include <limits>

#include "base/strided.h"

namespace dragonet::ops {
namespace {

Result<TensorType> type_of_heads(const StridedAttention::Heads& heads, const TensorType& holder) {
  const TensorType type{holder.dtype, heads.shape};
  DGN_TRY(type.validate());
  DGN_REQUIRE(type.rank() == 4 && type.elements() > 0 && heads.strides.size() == 3 && heads.offset >= 0 &&
                  heads.offset <= holder.elements(),
              "each view of heads must have 4 axes that are not empty, 3 strides, and an offset inside its tensor");
  int64_t room = holder.elements() - heads.offset - heads.shape[3];
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t steps = heads.shape[axis] - 1;
    DGN_REQUIRE(
        room >= 0 && heads.strides[axis] >= 0 && heads.strides[axis] <= (steps > 0 ? room / steps : kMaxElements),
        "a view of heads reaches beyond its tensor");
    room -= steps * heads.strides[axis];
  }
  return type;
}

}  // namespace

StridedAttention::Heads StridedAttention::Heads::dense(const Shape& shape) {
  return {shape, dense_strides(shape).slice(0, 3)};
}

StridedAttention::Heads StridedAttention::results() const {
  const Shape shape = queries.shape.slice(0, 3) + Shape{values.shape[3]};
  if (!tokens_first) return Heads::dense(shape);
  return {shape, {shape[2] * shape[1] * shape[3], shape[3], shape[1] * shape[3]}};
}

double StridedAttention::work(TypeList /*inputs*/, TypeList outputs) const {
  return static_cast<double>(queries.shape.product() + outputs[0].elements()) * static_cast<double>(keys.shape[2]);
}

Result<Types> StridedAttention::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 3, 4));
  Types operands(inputs.begin(), inputs.end());
  DGN_LET(operands[0], type_of_heads(queries, inputs[0]));
  DGN_LET(operands[1], type_of_heads(keys, inputs[1]));
  DGN_LET(operands[2], type_of_heads(values, inputs[2]));
  DGN_LET(Types result, Attention::infer(operands));
  if (tokens_first) std::swap(result[0].shape[1], result[0].shape[2]);
  return result;
}

Status StridedAttention::evaluate(Views inputs, Views outputs) const {
  constexpr double kHidden = -std::numeric_limits<double>::infinity();
  const Shape& q = queries.shape;
  const Shape& v = values.shape;
  const Heads out = results();
  const Dims mask = inputs.size() > 3 ? broadcast_strides(inputs[3].shape(), 4) : Dims::filled(4, 0);
  for (int64_t row = 0; row < q[0] * q[1] * q[2]; ++row) {
    const int64_t query = row % q[2];
    const int64_t head = row / q[2] % q[1];
    const int64_t batch = row / q[2] / q[1];
    const int64_t key_head = head / (q[1] / v[1]);
    const int64_t visible = attention.causal ? std::min(query + 1, v[2]) : v[2];
    const int64_t mask_row = batch * mask[0] + head * mask[1] + query * mask[2];
    const auto score = [&, start = queries.row(batch, head, query)](int64_t key) {
      const int64_t key_start = keys.row(batch, key_head, key);
      double product = 0;
      for (int64_t k = 0; k < q[3]; ++k) product += inputs[0].get(start + k) * inputs[1].get(key_start + k);
      return product * attention.scale + (inputs.size() > 3 ? inputs[3].get(mask_row + key * mask[3]) : 0);
    };
    double largest = kHidden;
    for (int64_t key = 0; key < visible; ++key) {
      const double next = score(key);
      if (!(next <= largest) && !std::isnan(largest)) largest = next;
    }
    // Columns are taken a block at a time, so that the accumulators fit on the stack.
    std::array<double, 128> sums{};
    for (int64_t first = 0; first < v[3]; first += std::ssize(sums)) {
      const int64_t width = std::min(std::ssize(sums), v[3] - first);
      sums = {};
      double total = 0;
      for (int64_t key = 0; key < visible; ++key) {
        const double weight = std::exp(score(key) - largest);
        const int64_t start = values.row(batch, key_head, key) + first;
        total += weight;
        for (int64_t i = 0; i < width; ++i) sums[i] += weight * inputs[2].get(start + i);
      }
      for (int64_t i = 0; i < width; ++i)
        outputs[0].set(out.row(batch, head, query) + first + i, largest == kHidden ? 0 : sums[i] / total);
    }
  }
  return {};
}

}  // namespace dragonet::ops
