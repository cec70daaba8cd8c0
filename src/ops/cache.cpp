#include "ops/cache.h"

#include <cmath>

namespace dragonet::ops {
namespace {

double capped(double score, double softcap) { return softcap > 0 ? softcap * std::tanh(score / softcap) : score; }

// Writes one row of `out`: the mean of the values from `first_key` to `end`, weighted by the softmax of their scores.
void mix_by_scores(const TensorView& out, int64_t row, int64_t first_key, int64_t end, auto score, auto value) {
  const int64_t depth = out.shape().back();
  double largest = -kInfinity;
  for (int64_t key = first_key; key < end; ++key) largest = std::max(largest, score(key));
  // Columns are taken a block at a time, so that the accumulators fit on the stack.
  std::array<double, 128> sums{};
  for (int64_t first = 0; first < depth; first += std::ssize(sums)) {
    const int64_t width = std::min(std::ssize(sums), depth - first);
    sums = {};
    double total = 0;
    for (int64_t key = first_key; key < end; ++key) {
      const double weight = std::exp(score(key) - largest);
      total += weight;
      for (int64_t i = 0; i < width; ++i) sums[i] += weight * value(key, first + i);
    }
    for (int64_t i = 0; i < width; ++i) out.set(row * depth + first + i, first_key < end ? sums[i] / total : 0);
  }
}

}  // namespace

Result<Types> CacheUpdate::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 3, 3));
  DGN_TRY(expect_types(inputs[0], inputs[1], inputs[2]));
  return Types{inputs[0]};
}

Status CacheUpdate::evaluate(Views inputs, Views outputs) const {
  DGN_TRY(expect_room(inputs[0].type, inputs[1].type, inputs[2]));
  convert(inputs[0], outputs[0]);
  write(outputs[0], inputs[1], inputs[2]);
  return {};
}

Result<Types> QuantizedCache::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_TRY(encoding().validate());
  DGN_REQUIRE(inputs[0].dtype == DType::kFloat32, "the input must be float32");
  return Types{{DType::kUInt8, inputs[0].shape}};
}

Status QuantizedCache::evaluate(Views inputs, Views outputs) const {
  std::ranges::transform(std::span(inputs[0].as<float>(), inputs[0].type.elements()), outputs[0].as<uint8_t>(),
                         [own = encoding()](float x) { return static_cast<uint8_t>(own.quantize(x)); });
  return {};
}

Status KeyVisibility::validate(int64_t slots) const {
  DGN_REQUIRE(window >= 0, "the window ", window, " is negative");
  DGN_REQUIRE(!ring || (window > 0 && window - 1 <= slots), "a ring of ", slots, " rows needs a window from 1 to ",
              slots + 1);
  return {};
}

Result<Types> CacheMask::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_REQUIRE(
      inputs[0] == TensorType{DType::kInt64} && std::min(tokens, slots) > 0 && std::max(tokens, slots) <= kMaxElements,
      "the input must be an int64 scalar, and `tokens` and `slots` must be positive");
  DGN_TRY(validate(slots));
  return Types{{DType::kBool, {1, 1, tokens, slots + tokens}}};
}

Status CacheMask::evaluate(Views inputs, Views outputs) const {
  const int64_t past = held(inputs[0], slots);
  std::fill_n(outputs[0].data, outputs[0].type.bytes(), std::byte{0});
  for (int64_t token = 0; token < tokens; ++token) {
    const int64_t first = first_seen_by(past + token);
    // Marks the visible keys among those from `start` to `end`. Key `start` is in the mask's `column`.
    const auto mark = [&](int64_t start, int64_t end, int64_t column) {
      const int64_t unseen = std::max<int64_t>(first - start, 0);
      if (start + unseen < end)
        std::fill_n(outputs[0].data + token * (slots + tokens) + column + unseen, end - start - unseen, std::byte{1});
    };
    mark(0, std::min(past, slots), 0);
    mark(slots, past, 0);
    mark(past, past + last_seen_by(token, tokens - 1) + 1, slots);
  }
  return {};
}

Status CachedAttention::expect_rows(TypeList inputs) const {
  DGN_TRY(expect_same_dtype(inputs.first(kKeyCache)));
  const TensorType& cache = inputs[kKeyCache];
  DGN_TRY(RowWrite().expect_types(cache, {cache.dtype, inputs[kKeys].shape}, inputs[kPosition]));
  const TensorType scales{DType::kFloat32, cache.shape.slice(0, 3) + Shape{1}};
  DGN_REQUIRE(cache.dtype == DType::kInt8
                  ? inputs.size() == 8 && inputs[kKeyScales] == scales && inputs[kValueScales] == scales
                  : inputs.size() < 8 && is_float(cache.dtype),
              "the caches must be floats, or int8 followed by scales of ", scales);
  if (has_bias(inputs.size())) {
    const TensorType& q = inputs[kQueries];
    DGN_REQUIRE(q.rank() == 4 && q.shape[0] == 1 && !ring && softcap == 0,
                "a score bias needs a batch of 1, and cannot be combined with a ring or a softcap");
    const TensorType bias{q.dtype, q.shape.slice(0, 3) + Shape{cache.shape[2] + q.shape[2]}};
    DGN_REQUIRE(inputs[kScoreBias] == bias, "the score bias must be ", bias);
  }
  return validate(cache.shape[2]);
}

Status CachedAttention::expect_pages(TypeList inputs) const {
  const TensorType& k = inputs[kKeys];
  DGN_REQUIRE(k.rank() == 4 && key_layout != CacheLayout::kValueTiles &&
                  (value_layout == CacheLayout::kPages || value_layout == CacheLayout::kValueTiles) &&
                  inputs.size() <= kMask + 1,
              "a paged cache needs keys with 4 axes, paged layouts for keys and values, and at most 7 inputs");
  for (const size_t cache : {kKeyCache, kValueCache}) {
    const RowWrite write{ring, layout_of(cache)};
    DGN_TRY(write.expect_types(inputs[cache], {k.dtype, k.shape.permuted({0, 2, 1, 3})}, inputs[kPosition]));
  }
  const int64_t slots = slots_of(inputs[kKeyCache].shape);
  const TensorType mask{DType::kBool, {1, 1, k.shape[2], slots + k.shape[2]}};
  DGN_REQUIRE(inputs.size() == kMask || inputs[kMask] == mask, "the mask must be ", mask);
  return validate(slots);
}

Result<Types> CachedAttention::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 6, 8));
  DGN_TRY(expect_floats(inputs.first(1)));
  DGN_TRY(is_paged() ? expect_pages(inputs) : expect_rows(inputs));
  const Shape& q = inputs[kQueries].shape;
  const Shape& k = inputs[kKeys].shape;
  DGN_REQUIRE(inputs[kValues] == inputs[kKeys] && inputs[kValueCache] == inputs[kKeyCache] && q.size() == 4 &&
                  q[0] == k[0] && k[1] > 0 && q[1] % k[1] == 0 && q.slice(2, 4) == k.slice(2, 4),
              "the shapes of the queries, keys, values and caches do not match");
  DGN_REQUIRE(softcap >= 0 && std::isfinite(softcap), "the softcap ", softcap, " is negative or not finite");
  return Types{inputs[kQueries]};
}

Status CachedAttention::evaluate(Views inputs, Views outputs) const {
  const Shape& q = inputs[kQueries].shape();
  const Shape& cache = inputs[kKeyCache].shape();
  const int64_t past = position(inputs);
  for (int64_t row = 0; row < q[0] * q[1] * q[2]; ++row) {
    const int64_t head = row / q[2] / (q[1] / cache[1]);
    const int64_t token = past + row % q[2];
    const auto element = [&](Input old, Input fresh, int64_t key, int64_t i) {
      const auto fresh_element = [&] { return inputs[fresh].get((head * q[2] + key - past) * q[3] + i); };
      const int64_t slot = slot_of(key, slots_of(cache));
      if (is_paged()) {
        const PageLayout pages(layout_of(old), cache);
        const double quantized =
            key >= past ? fresh_element() : inputs[old].as<uint8_t>()[pages.offset(head, slot, i)] ^ pages.flip();
        return (quantized - kCacheZeroPoint) * (old == kValueCache ? value_step : 1);
      }
      if (key >= past) return fresh_element();
      const int64_t place = head * cache[2] + slot;
      const Input scales = old == kKeyCache ? kKeyScales : kValueScales;
      return inputs[old].get(place * q[3] + i) * (inputs.size() > kValueScales ? inputs[scales].get(place) : 1);
    };
    const auto score = [&](int64_t key) {
      double sum = 0;
      for (int64_t i = 0; i < q[3]; ++i)
        sum += inputs[kQueries].get(row * q[3] + i) * element(kKeyCache, kKeys, key, i);
      if (!has_bias(inputs.size())) return capped(sum * scale, softcap);
      return sum * scale + inputs[kScoreBias].get(row * (cache[2] + q[2]) + (key < past ? key : cache[2] + key - past));
    };
    mix_by_scores(outputs[0], row, first_seen_by(token), last_seen_by(token, past + q[2] - 1) + 1, score,
                  [&](int64_t key, int64_t i) { return element(kValueCache, kValues, key, i); });
  }
  return {};
}

double CachedAttention::work(TypeList inputs, TypeList /*outputs*/) const {
  // The estimate assumes a half-full cache, which cancels the factor of 2 for the two matmuls.
  return static_cast<double>(inputs[kQueries].elements()) * static_cast<double>(slots_of(inputs[kKeyCache].shape));
}

Result<Types> CrossAttention::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 4, 4));
  const Shape& q = inputs[kQueries].shape;
  const Shape& cache = inputs[kKeyCache].shape;
  DGN_REQUIRE(is_float(inputs[kQueries].dtype) && is_float(inputs[kKeyCache].dtype) &&
                  inputs[kRows] == TensorType{DType::kInt64},
              "the queries and caches must be floats, and the number of rows an int64 scalar");
  DGN_REQUIRE(inputs[kValueCache] == inputs[kKeyCache] && q.size() == 4 && cache.size() == 4 && q[0] == cache[0] &&
                  cache[1] > 0 && q[1] % cache[1] == 0 && q[3] == cache[3],
              "the shapes of the queries and caches do not match");
  DGN_REQUIRE(softcap >= 0 && std::isfinite(softcap), "the softcap ", softcap, " is negative or not finite");
  return Types{inputs[kQueries]};
}

Status CrossAttention::evaluate(Views inputs, Views outputs) const {
  const Shape& q = inputs[kQueries].shape();
  const Shape& cache = inputs[kKeyCache].shape();
  for (int64_t row = 0; row < q[0] * q[1] * q[2]; ++row) {
    const int64_t head = row / q[2] / (q[1] / cache[1]);
    const auto place = [&](int64_t key, int64_t i) { return (head * cache[2] + key) * q[3] + i; };
    const auto score = [&](int64_t key) {
      double sum = 0;
      for (int64_t i = 0; i < q[3]; ++i)
        sum += inputs[kQueries].get(row * q[3] + i) * inputs[kKeyCache].get(place(key, i));
      return capped(sum * scale, softcap);
    };
    mix_by_scores(outputs[0], row, 0, KeyVisibility().held(inputs[kRows], cache[2]), score,
                  [&](int64_t key, int64_t i) { return inputs[kValueCache].get(place(key, i)); });
  }
  return {};
}

double CrossAttention::work(TypeList inputs, TypeList /*outputs*/) {
  return 2 * static_cast<double>(inputs[kQueries].elements()) * static_cast<double>(inputs[kKeyCache].shape[2]);
}

void add_cache(OpRegistry& registry) {
  registry.add<CacheUpdate>();
  registry.add<QuantizedCache>();
  registry.add<CacheMask>();
  registry.add<CachedAttention>();
  registry.add<CrossAttention>();
}

}  // namespace dragonet::ops
