// Attention over a key-value cache of floats, which is an input of the graph. The executor stores the new rows.
#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/run/narrowing.h"
#include "ops/cache.h"

namespace dragonet::qnn {
namespace {

using Attend = ops::CachedAttention;

// To be added to the scores of `rows` stacked rows, over the cache's slots and then the new tokens.
Ref cache_mask(Writer& w, const Attend& op, const Ref& position, int64_t tokens, int64_t rows, int64_t slots) {
  Ref past = position.as({1, 1, 1, 1});
  // Without a window, every position beyond the last already sees the same slots.
  if (op.window > 0) past = binary(w, "minimum", past, static_cast<double>(op.last_position(slots)));
  const Ref slot = w.table(Element::kInt32, {1, 1, 1, slots}, [](int64_t i) { return static_cast<double>(i); });
  Ref seen = binary(w, "lt", slot, past);
  if (op.window > 0) {
    // The last position from which each row sees each slot.
    const Ref reach = w.table(Element::kInt32, {1, 1, rows, slots}, [&](int64_t i) {
      const int64_t token = i / slots % tokens;
      return static_cast<double>(i % slots + op.window - 1 - token);
    });
    seen = binary(w, "bitwise_and", seen, binary(w, "ge", reach, past));
    if (op.ring) {
      // Slot s also holds the key of position s + S, which is seen as that of s was S positions earlier.
      const Ref earlier = binary(w, "sub", past, static_cast<double>(slots));
      const Ref again = binary(w, "bitwise_and", binary(w, "lt", slot, earlier), binary(w, "ge", reach, earlier));
      seen = binary(w, "bitwise_or", seen, again);
    }
  }
  const Ref fresh = w.table(Element::kFloat16, {1, 1, rows, tokens}, [&](int64_t i) {
    const int64_t token = i / tokens % tokens;
    return i % tokens <= token && i % tokens >= op.first_seen_by(token) ? 0 : -kLargeMask;
  });
  const Ref cached = select(w, seen, w.scalar(0), w.scalar(-kLargeMask));
  return concat(w, {expand(w, cached, {1, 1, rows, slots}), fresh}, 3);
}

// Beyond these, a score over its softcap would leave fp16's normal numbers.
constexpr ops::Interval kSoftcaps{0x1p-10, 0x1p10};

// (1 + e^(factor * x)) / 16. The sixteenth keeps it among the divisors that HTP takes.
Ref logistic_divisor(Writer& w, const Ref& x, double factor) {
  return binary(w, "add", binary(w, "mul", unary(w, {"exp"}, binary(w, "mul", x, factor)), 1.0 / 16), 1.0 / 16);
}

// The capped scores, each less its row's largest, which a softmax does not notice. Near a cap of 50, fp16 has steps of
// 1/32, so subtracting two capped scores would put errors of 2% in the weights. With t = tanh(x - m),
//   tanh(x) - tanh(m) = 4t / ((1 - t) * (1 + e^2x) * (1 + e^-2m)),
// in which no factor cancels, since t is never positive.
Ref capped_below_peak(Writer& w, const Ref& scores, const Ref& mask, double softcap) {
  // From here on, tanh is within 4e-5 of 1, and e^2x would leave fp16.
  constexpr double kFlat = 5.5;
  const Ref x = unary(w, {"clamp", -kFlat, kFlat}, binary(w, "mul", scores, 1 / softcap));
  const Ref seen = binary(w, "add", x, mask);
  const Ref peak = reduce(w, "amax", seen, {3});
  const Ref t = unary(w, {"tanh"}, binary(w, "sub", seen, peak));
  const Ref gain = binary(w, "div", w.scalar(4 * softcap / (16 * 16)), logistic_divisor(w, peak, -2));
  const Ref divisor = binary(w, "mul", binary(w, "sub", w.scalar(1), t), logistic_divisor(w, x, 2));
  return binary(w, "div", binary(w, "mul", t, gain), divisor);
}

Ref attend_joining_scores(Writer& w, const Ref& queries, std::span<const Ref> in, const Ref& mask, double softcap) {
  const Ref cached = matmul(w, queries, in[Attend::kKeyCache], true);
  const Ref scores = concat(w, {cached, matmul(w, queries, in[Attend::kKeys], true)}, 3);
  const Ref weights = attention_weights(w, scores, mask, softcap);
  const int64_t slots = cached.shape[3];
  const Ref mixed = matmul(w, slice(w, weights, 3, 0, slots), in[Attend::kValueCache]);
  return binary(w, "add", mixed, matmul(w, slice(w, weights, 3, slots, scores.shape[3] - slots), in[Attend::kValues]));
}

Ref attend_joining_rows(Writer& w, const Ref& queries, std::span<const Ref> in, const Ref& mask, double softcap) {
  const Ref scores = matmul(w, queries, concat(w, {in[Attend::kKeyCache], in[Attend::kKeys]}, 2), true);
  const Ref weights = attention_weights(w, scores, mask, softcap);
  return matmul(w, weights, concat(w, {in[Attend::kValueCache], in[Attend::kValues]}, 2));
}

}  // namespace

Ref attention_weights(Writer& w, const Ref& scores, const Ref& mask, double softcap) {
  if (softcap > 0 && !kSoftcaps.contains(ops::point(softcap)))
    return w.refuse("the NPU takes a softcap only from 1/1024 to 1024", scores.shape);
  return softmax(w, binary(w, "add", softcap > 0 ? capped_below_peak(w, scores, mask, softcap) : scores, mask));
}

Lowered lower_cache(Writer& w, const NodeToLower& node) {
  const auto* op = node.op.as<Attend>();
  if (op == nullptr) return {};
  const std::vector<Ref>& in = node.inputs;
  if (in.size() > Attend::kKeyScales) return {w.refuse("the NPU takes an 8-bit cache only in pages")};
  const Shape& q = in[Attend::kQueries].shape;
  const Shape& cache = in[Attend::kKeyCache].shape;
  // The query heads that share a key head are stacked as rows.
  const int64_t rows = q[1] / cache[1] * q[2];
  const Ref mask =
      w.once(cat("mask ", in[Attend::kPosition].tensor, " ", op->window, op->ring ? " ring" : "", q, cache),
             [&] { return cache_mask(w, *op, in[Attend::kPosition], q[2], rows, cache[2]); });
  // Scaling first keeps the scores inside fp16.
  const Ref queries = binary(w, "mul", in[Attend::kQueries], op->scale).as({q[0], cache[1], rows, q[3]});
  // For 32 tokens the second takes a third to two thirds of the cycles. For one it takes more, or more traffic.
  return {(q[2] == 1 ? attend_joining_scores : attend_joining_rows)(w, queries, in, mask, op->softcap)};
}

}  // namespace dragonet::qnn
