// Attention over a key-value cache of rows, which is an input of the graph. The executor stores the new rows.
#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/run/narrowing.h"
#include "ops/cache.h"

namespace dragonet::qnn {
namespace {

using Attend = ops::CachedAttention;
using ops::KeyVisibility;

// Returns whether each slot is before `past`, as [1, 1, 1, slots].
Ref slots_before(Writer& w, const Ref& past, int64_t slots) {
  return binary(w, "lt",
                w.tabulate(Element::kInt32, {1, 1, 1, slots}, [](int64_t i) { return static_cast<double>(i); }), past);
}

// Returns the additive mask for the scores of `rows` stacked rows. Its columns are the cache's slots and then the new
// tokens.
Ref cache_mask(Writer& w, const Attend& op, const Ref& position, int64_t tokens, int64_t rows, int64_t slots) {
  Ref past = position.as({1, 1, 1, 1});
  // Without a window, every position beyond the last already sees the same slots.
  if (op.window > 0) past = binary(w, "minimum", past, static_cast<double>(op.last_position(slots)));
  Ref seen = slots_before(w, past, slots);
  if (op.window > 0) {
    // The last position from which each row sees each slot.
    const Ref reach = w.tabulate(Element::kInt32, {1, 1, rows, slots}, [&](int64_t i) {
      const int64_t token = i / slots % tokens;
      return static_cast<double>(i % slots + op.window - 1 - token);
    });
    seen = binary(w, "bitwise_and", seen, binary(w, "ge", reach, past));
    if (op.ring) {
      // Slot s also holds the key of position s + S, which is seen as that of s was S positions earlier.
      const Ref earlier = binary(w, "sub", past, static_cast<double>(slots));
      const Ref again = binary(w, "bitwise_and", slots_before(w, earlier, slots), binary(w, "ge", reach, earlier));
      seen = binary(w, "bitwise_or", seen, again);
    }
  }
  const Ref fresh = w.tabulate(Element::kFloat16, {1, 1, rows, tokens}, [&](int64_t i) {
    const int64_t token = i / tokens % tokens;
    return i % tokens <= op.last_seen_by(token, tokens - 1) && i % tokens >= op.first_seen_by(token) ? 0 : -kLargeMask;
  });
  const Ref cached = select(w, seen, w.scalar(0), w.scalar(-kLargeMask));
  return concat(w, {expand(w, cached, {1, 1, rows, slots}), fresh}, 3);
}

// Outside this range, a score divided by its softcap would leave fp16's normal numbers.
constexpr ops::Interval kSoftcaps{0x1p-10, 0x1p10};

// Returns (1 + e^(factor * x)) / 16. Dividing by 16 keeps the result in the range of divisors that HTP takes.
Ref logistic_divisor(Writer& w, const Ref& x, double factor) {
  return binary(w, "add", binary(w, "mul", unary(w, {"exp"}, binary(w, "mul", x, factor)), 1.0 / 16), 1.0 / 16);
}

// Returns the capped scores minus each row's maximum, which does not change their softmax. Near a cap of 50, fp16
// numbers are 1/32 apart, so subtracting two capped scores would put errors of 2% in the weights. With t = tanh(x - m),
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

// Turns attention scores into weights.
struct Weighing {
  Ref mask;
  double softcap;

  Ref operator()(Writer& w, const Ref& scores) const { return attention_weights(w, scores, mask, softcap); }
};

// fp16's least normal number.
constexpr double kLeastDivisor = 0x1p-14;

// Computes x @ cache, or x @ cache^T, for an int8 cache. The magnitudes in a row of x add up to at most 1, so the
// ranges need no calibration.
Ref times_int8_cache(Writer& w, const Ref& x, const Ref& quantized, bool transposed) {
  const Shape shape = x.shape.slice(0, 3) + Shape{quantized.shape[transposed ? 2 : 3]};
  const Ref rounded = convert(w, x, Encoding::spanning(transposed ? -1 : 0, 1, 16));
  return convert(w,
                 w.emit_in(Encoding::spanning(-128, 128, 16), "MatMul", {rounded, quantized}, shape,
                           matmul_parameters(transposed)),
                 {});
}

Ref along_slots(const Ref& scales) { return scales.as({scales.shape[0], scales.shape[1], 1, scales.shape[2]}); }

bool is_quantized(std::span<const Ref> in) { return in.size() > Attend::kValueScales; }

Ref largest_in_head(Writer& w, const Ref& x) {
  return binary(w, "maximum", reduce(w, "amax", x, {2, 3}), kLeastDivisor);
}

// The scales of the cache's rows are applied to the scores and the weights, so that the cache stays int8.
Ref cached_scores(Writer& w, const Ref& queries, std::span<const Ref> in) {
  if (!is_quantized(in)) return matmul(w, queries, in[Attend::kKeyCache], true);
  const Ref size = largest_in_head(w, reduce(w, "sum", unary(w, {"abs"}, queries), {3}));
  const Ref products = times_int8_cache(w, binary(w, "div", queries, size), in[Attend::kKeyCache], true);
  return binary(w, "mul", products, binary(w, "mul", along_slots(in[Attend::kKeyScales]), size));
}

Ref cached_mix(Writer& w, const Ref& weights, std::span<const Ref> in) {
  if (!is_quantized(in)) return matmul(w, weights, in[Attend::kValueCache]);
  const Ref scales = along_slots(in[Attend::kValueScales]);
  const Ref largest = largest_in_head(w, scales);
  const Ref shares = binary(w, "mul", weights, binary(w, "div", scales, largest));
  return binary(w, "mul", times_int8_cache(w, shares, in[Attend::kValueCache], false), largest);
}

Ref attend_joining_scores(Writer& w, const Ref& queries, std::span<const Ref> in, const Weighing& weigh) {
  const Ref cached = cached_scores(w, queries, in);
  const Ref scores = concat(w, {cached, matmul(w, queries, in[Attend::kKeys], true)}, 3);
  const Ref weights = weigh(w, scores);
  const int64_t slots = cached.shape[3];
  const Ref mixed = cached_mix(w, slice(w, weights, 3, 0, slots), in);
  return binary(w, "add", mixed, matmul(w, slice(w, weights, 3, slots, scores.shape[3] - slots), in[Attend::kValues]));
}

Ref attend_joining_rows(Writer& w, const Ref& queries, std::span<const Ref> in, const Weighing& weigh) {
  const Ref scores = matmul(w, queries, concat(w, {in[Attend::kKeyCache], in[Attend::kKeys]}, 2), true);
  const Ref weights = weigh(w, scores);
  return matmul(w, weights, concat(w, {in[Attend::kValueCache], in[Attend::kValues]}, 2));
}

Ref attend_by_head(Writer& w, const Ref& queries, std::span<const Ref> in, const Weighing& weigh) {
  std::vector<Ref> heads;
  for (int64_t head = 0; head < queries.shape[1]; ++head) {
    std::vector<Ref> own(in.begin(), in.end());
    for (size_t i = Attend::kKeys; i < in.size(); ++i) {
      if (i != Attend::kPosition) own[i] = slice(w, in[i], 1, head, 1);
    }
    heads.push_back(attend_joining_scores(w, slice(w, queries, 1, head, 1), own, weigh));
  }
  return concat(w, heads, 1);
}

Ref attend_across(Writer& w, const ops::CrossAttention& op, std::span<const Ref> in) {
  using Cross = ops::CrossAttention;
  const Shape& q = in[Cross::kQueries].shape;
  const Shape& cache = in[Cross::kKeyCache].shape;
  const Ref& rows = in[Cross::kRows];
  const Ref queries =
      binary(w, "mul", in[Cross::kQueries], op.scale).as({q[0], cache[1], q[1] / cache[1] * q[2], q[3]});
  const Ref scores = matmul(w, queries, in[Cross::kKeyCache], true);
  if (op.softcap == 0 && rows.constant && KeyVisibility().held(rows.constant->view(), cache[2]) == cache[2])
    return matmul(w, softmax(w, scores), in[Cross::kValueCache]);
  const auto seen_mask = [&] {
    return select(w, slots_before(w, rows.as({1, 1, 1, 1}), cache[2]), w.scalar(0), w.scalar(-kLargeMask));
  };
  const Ref mask = rows.constant ? seen_mask() : w.once(cat("cross mask ", rows.tensor, " ", cache[2]), seen_mask);
  return matmul(w, attention_weights(w, scores, mask, op.softcap), in[Cross::kValueCache]);
}

}  // namespace

Ref attention_weights(Writer& w, const Ref& scores, const Ref& mask, double softcap) {
  if (softcap > 0 && !kSoftcaps.contains(ops::point(softcap)))
    return w.refuse("the NPU takes a softcap only from 1/1024 to 1024", scores.shape);
  return softmax(w, binary(w, "add", softcap > 0 ? capped_below_peak(w, scores, mask, softcap) : scores, mask));
}

std::vector<bool> find_byte_caches(const Graph& graph) {
  std::vector<bool> is_cache;
  for (const Value& value : graph.values) is_cache.push_back(value.type.dtype == DType::kInt8);
  for (const ValueId id : graph.outputs) is_cache[id] = false;
  for (const Node& node : graph.nodes) {
    for (const ValueId id : node.inputs) is_cache[id] = is_cache[id] && node.op.as<Attend>() != nullptr;
  }
  return is_cache;
}

Lowered lower_cache(Writer& w, const NodeToLower& node) {
  if (const auto* cross = node.op.as<ops::CrossAttention>()) return {attend_across(w, *cross, node.inputs)};
  const auto* op = node.op.as<Attend>();
  if (op == nullptr) return {};
  const std::vector<Ref>& in = node.inputs;
  if (in[Attend::kKeyCache].element == Element::kInt32 || in[Attend::kValueCache].element == Element::kInt32)
    return {w.refuse("the NPU takes an int8 cache only if nothing but attention reads it")};
  const Shape& q = in[Attend::kQueries].shape;
  const Shape& cache = in[Attend::kKeyCache].shape;
  // The query heads that share a key head are stacked as rows.
  const int64_t rows = q[1] / cache[1] * q[2];
  const std::string sight = cat(op->window, op->ring ? " ring" : "", op->mutual ? " mutual" : "", q, cache);
  Ref mask = w.once(cat("mask ", in[Attend::kPosition].tensor, " ", sight),
                    [&] { return cache_mask(w, *op, in[Attend::kPosition], q[2], rows, cache[2]); });
  if (op->has_bias(in.size())) {
    const Ref bias = in[Attend::kScoreBias].as({1, cache[1], rows, cache[2] + q[2]});
    const auto add_bias = [&] { return binary(w, "add", bias, mask); };
    mask = bias.constant ? add_bias() : w.once(cat("biased mask ", mask.tensor, " ", bias.tensor), add_bias);
  }
  const Weighing weigh{mask, op->softcap};
  // Scaling first keeps the scores inside fp16.
  const Ref queries = binary(w, "mul", in[Attend::kQueries], op->scale).as({q[0], cache[1], rows, q[3]});
  // For 32 tokens, the other two forms take a third to two thirds of the cycles of attend_joining_scores. For one token
  // they take more cycles or more memory traffic.
  if (q[2] == 1) return {attend_joining_scores(w, queries, in, weigh)};
  return {is_quantized(in) ? attend_by_head(w, queries, in, weigh) : attend_joining_rows(w, queries, in, weigh)};
}

}  // namespace dragonet::qnn
