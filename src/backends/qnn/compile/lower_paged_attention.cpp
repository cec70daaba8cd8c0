#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/compile/paged_attention.h"
#include "backends/qnn/run/narrowing.h"

namespace dragonet::qnn {
namespace {

using ops::CachedAttention;

constexpr Encoding kAttentionWeights{16, 0x1p-16, 0};
// A hidden key's score is the least of its row less this. HTP fuses that form into its softmax.
constexpr double kHiddenBelowLeast = 20;

Encoding query_encoding(const CachedAttention& op) { return Encoding::spanning(-op.query_bound, op.query_bound, 16); }

Encoding codes_encoding(const CachedAttention& op, size_t input) {
  const bool is_values = input == CachedAttention::kValues || input == CachedAttention::kValueCache;
  return ops::CacheCodes{is_values ? op.value_step : 1}.encoding();
}

// A mean of values is within their own range.
Encoding mixed_encoding(const CachedAttention& op) { return {16, static_cast<float>(op.value_step) / 256, 0x8000}; }

// Writes one product for each page, as joining the pages would make HTP copy them out of their tiles.
class PagedAttentionWriter {
 public:
  PagedAttentionWriter(Writer& w, const CachedAttention& op, const Ref& keys, const Ref& values)
      : w_(w), op_(op), keys_(keys), values_(values) {}

  // All are [1, 1, rows, E] but the mask. `keys` and `values` are the new tokens' own, of the key head `head`.
  Ref attend(const Ref& queries, const Ref& keys, const Ref& values, int64_t head, const Ref& mask) {
    const double bound = op_.score_bounds[head];
    const Encoding scored = Encoding::spanning(-bound - 2 * kHiddenBelowLeast, bound, 16);
    const Ref rounded = convert(w_, queries, query_encoding(op_));
    std::vector<Ref> scores;
    for (const Ref& page : pages(keys_, head)) scores.push_back(product(scored, rounded, page, !is_tiled()));
    scores.push_back(product(scored, rounded, keys, true));
    const Ref weights = weigh(concat(w_, scores, 3), mask);

    std::vector<Ref> parts = pages(values_, head);
    parts.push_back(values);
    // HTP joins pages of one tile's width without a copy, which saves the additions.
    if (!is_tiled() || values.shape[3] == PageLayout::kValueTile) parts = {concat(w_, parts, 2)};
    std::optional<Ref> sum;
    int64_t column = 0;
    for (const Ref& part : parts) {
      const Ref mixed = product(mixed_encoding(op_), slice(w_, weights, 3, column, part.shape[2]), part, false);
      sum = sum ? w_.emit_in(mixed.encoding, "ElementWiseAdd", {*sum, mixed}, mixed.shape, {}) : mixed;
      column += part.shape[2];
    }
    return sum.value_or(values);
  }

 private:
  bool is_tiled() const { return op_.layout == CacheLayout::kKeyTiles; }

  // HTP keeps the tiles of a slice only along the first axis, so the pages and heads lie along that.
  std::vector<Ref> pages(const Ref& cache, int64_t head) const {
    std::vector<Ref> own;
    for (int64_t index = head; index < cache.shape[0] * cache.shape[1]; index += cache.shape[1])
      own.push_back(w_.once(cat("page ", cache.tensor, " ", index), [&] { return slice(w_, w_.as_stored(cache), 0, index, 1); }));
    return own;
  }

  Ref product(const Encoding& encoding, const Ref& left, const Ref& right, bool transposed) const {
    return w_.emit_in(encoding, "MatMul", {left, right}, left.shape.slice(0, 3) + Shape{right.shape[transposed ? 2 : 3]},
                      {flag("transpose_in0", false), flag("transpose_in1", transposed)});
  }

  Ref weigh(const Ref& scores, const Ref& mask) const {
    if (op_.softcap > 0) {
      const Ref added = w_.once(cat("added mask ", mask.tensor),
                                [&] { return select(w_, mask, w_.scalar(0), w_.scalar(-kLargeMask)); });
      return convert(w_, attention_weights(w_, convert(w_, scores, {}), added, op_.softcap), kAttentionWeights);
    }
    const Shape column = scores.shape.slice(0, 3) + Shape{1};
    const Ref least =
        w_.emit_in(scores.encoding, "ReduceMin", {scores}, column, {w_.list("axes", Dims{3}), flag("keep_dims", true)});
    const Ref offset = w_.scalar(-kHiddenBelowLeast).encoded(Encoding::spanning(-kHiddenBelowLeast, 0, 16));
    const Ref hidden = w_.emit_in(scores.encoding, "ElementWiseAdd", {least, offset}, column, {});
    const Ref seen = w_.emit_in(scores.encoding, "ElementWiseSelect", {mask, scores, hidden}, scores.shape, {});
    return w_.emit_in(kAttentionWeights, "Softmax", {seen}, scores.shape, {number("axis", 3)});
  }

  Writer& w_;
  const CachedAttention& op_;
  const Ref& keys_;
  const Ref& values_;
};

// The query heads that share a key head are stacked as rows.
Ref attend_by_key_head(Writer& w, const CachedAttention& op, const std::vector<Ref>& in) {
  const Shape& k = in[CachedAttention::kKeys].shape;
  const int64_t group = in[CachedAttention::kQueries].shape[1] / k[1];
  Ref mask = in[CachedAttention::kMask];
  if (k[2] > 1 && group > 1) {
    mask = w.once(cat("stacked mask ", mask.tensor, " ", group), [&] {
      return w.emit("Concat", std::vector(group, mask), Element::kBool, {1, 1, group * k[2], mask.shape[3]},
                    {number("axis", 2)});
    });
  }
  const Ref queries = convert(w, in[CachedAttention::kQueries], query_encoding(op)).as({1, k[1], group * k[2], k[3]});
  PagedAttentionWriter writer(w, op, in[CachedAttention::kKeyCache], in[CachedAttention::kValueCache]);
  std::vector<Ref> results;
  for (int64_t head = 0; head < k[1]; ++head) {
    const auto own = [&](const Ref& all) { return slice(w, all, 1, head, 1); };
    results.push_back(
        writer.attend(own(queries), own(in[CachedAttention::kKeys]), own(in[CachedAttention::kValues]), head, mask));
  }
  return concat(w, results, 1);
}

Ref attend_by_query_head(Writer& w, const AttentionByHead& op, std::span<const Ref> in) {
  const auto shared = in.last(3);
  const int64_t key_heads = shared[0].shape[1];
  PagedAttentionWriter writer(w, op.whole, shared[0], shared[1]);
  std::vector<Ref> results;
  for (int64_t head = 0; head < op.heads; ++head) {
    const int64_t own = head / (op.heads / key_heads);
    results.push_back(writer.attend(in[head], in[op.heads + own], in[op.heads + key_heads + own], own, shared[2]));
  }
  return concat(w, results, 3);
}

}  // namespace

bool knows_its_encodings(const Op& op) {
  const auto* attention = op.as<CachedAttention>();
  return (attention != nullptr && attention->query_bound > 0) || op.as<AttentionByHead>() != nullptr ||
         op.as<ops::CacheCodes>() != nullptr;
}

IntegerForm paged_form(const Graph& graph, const Node& node) {
  const auto* op = node.op.as<CachedAttention>();
  if (op == nullptr) return {.given_inputs = {node.op.as<ops::CacheCodes>()->encoding()}};
  IntegerForm form{.rounds_output = true, .output = mixed_encoding(*op), .given_inputs = {query_encoding(*op)}};
  // The graph for calibration has floats in place of the codes, so that their rounding is measured.
  for (const size_t input : {CachedAttention::kKeys, CachedAttention::kValues}) {
    if (is_float(graph.type(node.inputs[input]).dtype)) form.given_inputs.push_back(codes_encoding(*op, input));
  }
  return form;
}

std::optional<Ref> cache_codes_input(Writer& w, const Graph& graph, ValueId id) {
  if (graph.type(id).dtype != DType::kUInt8) return std::nullopt;
  for (const Node& node : graph.nodes) {
    const auto* op = node.op.as<CachedAttention>();
    const size_t input = std::ranges::find(node.inputs, id) - node.inputs.begin();
    if (op == nullptr || input == node.inputs.size()) continue;
    const Shape& shape = graph.type(id).shape;
    if (input < CachedAttention::kKeyCache) return w.codes_input(shape, codes_encoding(*op, input), false);
    const CacheLayout layout = op->layout_of(input);
    const Shape page = layout == CacheLayout::kKeyTiles ? Shape{shape[3], shape[2]} : shape.slice(2, 4);
    return w.codes_input(Shape{shape[0] * shape[1], 1} + page, codes_encoding(*op, input), layout != CacheLayout::kPages)
        .as(shape);
  }
  return std::nullopt;
}

Lowered lower_paged_attention(Writer& w, const NodeToLower& node) {
  if (const auto* codes = node.op.as<ops::CacheCodes>()) return {convert(w, node.inputs[0], codes->encoding())};
  if (const auto* op = node.op.as<AttentionByHead>()) return {attend_by_query_head(w, *op, node.inputs)};
  const auto* op = node.op.as<CachedAttention>();
  if (op == nullptr || !op->is_paged()) return {};
  if (!suits_integers(*op, node.inputs.size(), node.inputs[CachedAttention::kKeys].shape[1]))
    return {w.refuse("over a cache in pages, the NPU needs a mask, bounds and a scale of 1")};
  return {attend_by_key_head(w, *op, node.inputs)};
}

}  // namespace dragonet::qnn
