#include "backends/qnn/compile/lowering.h"
#include "backends/qnn/compile/paged_attention.h"
#include "backends/qnn/compile/rewrites.h"
#include "backends/qnn/run/narrowing.h"

namespace dragonet::qnn {
namespace {

using ops::CachedAttention;

// A masked key's score is its row's minimum minus this. HTP fuses that pattern into its softmax.
constexpr double kHiddenBelowLeast = 20;

Encoding query_encoding(const CachedAttention& op) { return Encoding::spanning(-op.query_bound, op.query_bound, 16); }

Encoding cache_encoding(const CachedAttention& op, size_t input) {
  const bool is_values = input == CachedAttention::kValues || input == CachedAttention::kValueCache;
  return ops::QuantizedCache{is_values ? op.value_step : 1}.encoding();
}

// A weighted mean of the values stays within the values' range.
Encoding mixed_encoding(const CachedAttention& op) { return {16, static_cast<float>(op.value_step) / 256, 0x8000}; }

// Writes one matmul for each page, because HTP would copy concatenated pages out of their tiled layout.
class PagedAttentionWriter {
 public:
  PagedAttentionWriter(Writer& w, const CachedAttention& op, const Ref& keys, const Ref& values)
      : w_(w), op_(op), keys_(keys), values_(values) {}

  // Every operand but the mask is [1, 1, rows, E]. `keys` and `values` are those of the new tokens, for the key head
  // `head`.
  Ref attend(const Ref& queries, const Ref& keys, const Ref& values, int64_t head, const Ref& mask) {
    const double bound = op_.score_bounds[head];
    const Encoding scored = Encoding::spanning(-bound - 2 * kHiddenBelowLeast, bound, 16);
    std::vector<Ref> scores;
    for (const Ref& page : pages(keys_, head))
      scores.push_back(page_matmul(scored, queries, page, op_.key_layout == CacheLayout::kPages));
    scores.push_back(page_matmul(scored, queries, keys, true));
    const Ref weights = weigh(concat(w_, scores, 3), mask);

    std::vector<Ref> parts = pages(values_, head);
    parts.push_back(values);
    std::optional<Ref> sum;
    int64_t column = 0;
    for (const Ref& part : parts) {
      const Ref mixed = page_matmul(mixed_encoding(op_), slice(w_, weights, 3, column, part.shape[2]), part, false);
      sum = sum ? w_.emit_in(mixed.encoding, "ElementWiseAdd", {*sum, mixed}, mixed.shape, {}) : mixed;
      column += part.shape[2];
    }
    return sum.value_or(values);
  }

 private:
  // HTP keeps a slice tiled only along the first axis, so the pages and heads lie along that axis.
  std::vector<Ref> pages(const Ref& cache, int64_t head) const {
    std::vector<Ref> own;
    for (int64_t index = head; index < cache.shape[0] * cache.shape[1]; index += cache.shape[1])
      own.push_back(
          w_.once(cat("page ", cache.tensor, " ", index), [&] { return slice(w_, w_.as_stored(cache), 0, index, 1); }));
    return own;
  }

  Ref page_matmul(const Encoding& encoding, const Ref& left, const Ref& right, bool transposed) const {
    return w_.emit_in(encoding, "MatMul", {left, right},
                      left.shape.slice(0, 3) + Shape{right.shape[transposed ? 2 : 3]}, matmul_parameters(transposed));
  }

  Ref weigh(const Ref& scores, const Ref& mask) const {
    if (op_.softcap > 0) {
      const Ref added = w_.once(cat("added mask ", mask.tensor),
                                [&] { return select(w_, mask, w_.scalar(0), w_.scalar(-kLargeMask)); });
      return convert(w_, attention_weights(w_, convert(w_, scores, {}), added, op_.softcap), kSoftmaxEncoding);
    }
    const Shape column = scores.shape.slice(0, 3) + Shape{1};
    const Ref least =
        w_.emit_in(scores.encoding, "ReduceMin", {scores}, column, {w_.list("axes", Dims{3}), flag("keep_dims", true)});
    const Ref offset = w_.scalar(-kHiddenBelowLeast).encoded(Encoding::spanning(-kHiddenBelowLeast, 0, 16));
    const Ref hidden = w_.emit_in(scores.encoding, "ElementWiseAdd", {least, offset}, column, {});
    const Ref seen = w_.emit_in(scores.encoding, "ElementWiseSelect", {mask, scores, hidden}, scores.shape, {});
    return w_.emit_in(kSoftmaxEncoding, "Softmax", {seen}, scores.shape, {number("axis", 3)});
  }

  Writer& w_;
  const CachedAttention& op_;
  const Ref& keys_;
  const Ref& values_;
};

Ref attend_by_head(Writer& w, const AttentionByHead& op, std::span<const Ref> in) {
  // Up to this many rows, the query heads that share a key head are faster when stacked.
  constexpr int64_t kMostStackedRows = 96;
  constexpr int64_t kMisjoinedRows = 16;
  // With shared weights, the default schedule may spill a whole layer's weights to memory.
  constexpr int32_t kScheduleOfPrompts = 6;
  const auto shared = in.last(3);
  const int64_t key_heads = shared[0].shape[1];
  const int64_t group = op.heads / key_heads;
  const int64_t tokens = in[0].shape[2];
  const int64_t stacked = tokens == 1 || group * tokens <= kMostStackedRows ? group : 1;
  if (tokens > kMostStackedRows && w.tactics().reschedule_prompts) w.prefer_schedule(kScheduleOfPrompts);
  Ref mask = shared[2];
  if (tokens > 1 && stacked > 1) {
    mask = w.once(cat("stacked mask ", mask.tensor, " ", stacked), [&] {
      return w.emit("Concat", std::vector(stacked, mask), Element::kBool, {1, 1, stacked * tokens, mask.shape[3]},
                    {number("axis", 2)});
    });
  }
  PagedAttentionWriter writer(w, op.whole, shared[0], shared[1]);
  std::vector<Ref> results;
  for (int64_t head = 0; head < op.heads; head += stacked) {
    std::vector<Ref> queries;
    for (const Ref& own : in.subspan(head, stacked)) queries.push_back(convert(w, own, query_encoding(op.whole)));
    const int64_t own = head / group;
    const Ref mixed =
        writer.attend(concat(w, queries, 2), in[op.heads + own], in[op.heads + key_heads + own], own, mask);
    for (int64_t i = 0; i < stacked; ++i) results.push_back(slice(w, mixed, 2, i * tokens, tokens));
  }
  if (tokens != kMisjoinedRows || !works_around("concat_of_16_rows")) return concat(w, results, 3);
  for (Ref& result : results) result = result.as({1, 2, tokens / 2, result.shape[3]});
  return concat(w, results, 3).as({1, 1, tokens, op.heads * in[0].shape[3]});
}

}  // namespace

bool knows_its_encodings(const Op& op) {
  const auto* attention = op.as<CachedAttention>();
  return (attention != nullptr && attention->query_bound > 0) || op.as<AttentionByHead>() != nullptr ||
         op.as<ops::QuantizedCache>() != nullptr;
}

IntegerForm paged_form(const Graph& graph, const Node& node) {
  const auto* op = node.op.as<CachedAttention>();
  if (op == nullptr) return {.given_inputs = {node.op.as<ops::QuantizedCache>()->encoding()}};
  IntegerForm form{.rounds_output = true, .output = mixed_encoding(*op), .given_inputs = {query_encoding(*op)}};
  // The calibration graph has float keys and values, so that their quantization error is measured.
  for (const size_t input : {CachedAttention::kKeys, CachedAttention::kValues}) {
    if (is_float(graph.type(node.inputs[input]).dtype)) form.given_inputs.push_back(cache_encoding(*op, input));
  }
  return form;
}

std::optional<Ref> quantized_cache_input(Writer& w, const Graph& graph, ValueId id) {
  if (graph.type(id).dtype != DType::kUInt8) return std::nullopt;
  for (const Node& node : graph.nodes) {
    const auto* op = node.op.as<CachedAttention>();
    const size_t input = std::ranges::find(node.inputs, id) - node.inputs.begin();
    if (op == nullptr || input == node.inputs.size()) continue;
    const Shape& shape = graph.type(id).shape;
    if (input < CachedAttention::kKeyCache) return w.quantized_input(shape, cache_encoding(*op, input), false);
    const CacheLayout layout = op->layout_of(input);
    const Shape page = layout == CacheLayout::kKeyTiles ? Shape{shape[3], shape[2]} : shape.slice(2, 4);
    return w
        .quantized_input(Shape{shape[0] * shape[1], 1} + page, cache_encoding(*op, input),
                         layout != CacheLayout::kPages)
        .as(shape);
  }
  return std::nullopt;
}

Lowered lower_paged_attention(Writer& w, const NodeToLower& node) {
  if (const auto* quantized = node.op.as<ops::QuantizedCache>())
    return {convert(w, node.inputs[0], quantized->encoding())};
  if (const auto* op = node.op.as<AttentionByHead>()) return {attend_by_head(w, *op, node.inputs)};
  return {};
}

}  // namespace dragonet::qnn
