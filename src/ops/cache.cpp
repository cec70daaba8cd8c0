#include "ops/cache.h"

#include <cmath>

namespace dragonet::ops {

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

Result<Types> CacheCodes::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_TRY(encoding().validate());
  DGN_REQUIRE(inputs[0].dtype == DType::kFloat32, "it takes float32");
  return Types{{DType::kUInt8, inputs[0].shape}};
}

Status CacheCodes::evaluate(Views inputs, Views outputs) const {
  std::ranges::transform(std::span(inputs[0].as<float>(), inputs[0].type.elements()), outputs[0].as<uint8_t>(),
                         [own = encoding()](float x) { return static_cast<uint8_t>(own.code(x)); });
  return {};
}

Status Sight::validate(int64_t slots) const {
  DGN_REQUIRE(window >= 0, "its window is negative");
  DGN_REQUIRE(!ring || (window > 0 && window - 1 <= slots), "a ring of ", slots, " rows needs a window from 1 to ",
              slots + 1);
  return {};
}

Result<Types> CacheMask::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 1, 1));
  DGN_REQUIRE(
      inputs[0] == TensorType{DType::kInt64} && std::min(tokens, slots) > 0 && std::max(tokens, slots) <= kMaxElements,
      "it needs a position, tokens and slots");
  DGN_TRY(validate(slots));
  return Types{{DType::kBool, {1, 1, tokens, slots + tokens}}};
}

Status CacheMask::evaluate(Views inputs, Views outputs) const {
  const int64_t past = held(inputs[0], slots);
  std::fill_n(outputs[0].data, outputs[0].type.bytes(), std::byte{0});
  for (int64_t token = 0; token < tokens; ++token) {
    const int64_t first = first_seen_by(past + token);
    // Marks those of the keys from `start` to `end` that are seen, where the first has the place `column`.
    const auto mark = [&](int64_t start, int64_t end, int64_t column) {
      const int64_t unseen = std::max<int64_t>(first - start, 0);
      if (start + unseen < end)
        std::fill_n(outputs[0].data + token * (slots + tokens) + column + unseen, end - start - unseen, std::byte{1});
    };
    mark(0, std::min(past, slots), 0);
    mark(slots, past, 0);
    mark(past, past + token + 1, slots);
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
                  : inputs.size() == 6 && is_float(cache.dtype),
              "its caches must be floats, or int8 with scales of ", scales);
  return validate(cache.shape[2]);
}

Status CachedAttention::expect_codes(TypeList inputs) const {
  const TensorType& k = inputs[kKeys];
  DGN_REQUIRE(k.rank() == 4 && key_layout != CacheLayout::kValueTiles &&
                  (value_layout == CacheLayout::kPages || value_layout == CacheLayout::kValueTiles) &&
                  inputs.size() <= kMask + 1,
              "its keys do not suit a cache in pages");
  for (const size_t cache : {kKeyCache, kValueCache}) {
    const RowWrite write{ring, layout_of(cache)};
    DGN_TRY(write.expect_types(inputs[cache], {k.dtype, k.shape.permuted({0, 2, 1, 3})}, inputs[kPosition]));
  }
  const int64_t slots = slots_of(inputs[kKeyCache].shape);
  const TensorType mask{DType::kBool, {1, 1, k.shape[2], slots + k.shape[2]}};
  DGN_REQUIRE(inputs.size() == kMask || inputs[kMask] == mask, "its mask must be ", mask);
  return validate(slots);
}

Result<Types> CachedAttention::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 6, 8));
  DGN_TRY(expect_floats(inputs.first(1)));
  DGN_TRY(is_paged() ? expect_codes(inputs) : expect_rows(inputs));
  const Shape& q = inputs[kQueries].shape;
  const Shape& k = inputs[kKeys].shape;
  DGN_REQUIRE(inputs[kValues] == inputs[kKeys] && inputs[kValueCache] == inputs[kKeyCache] && q.size() == 4 &&
                  q[0] == k[0] && k[1] > 0 && q[1] % k[1] == 0 && q.slice(2, 4) == k.slice(2, 4),
              "its queries, keys, values and caches do not match");
  DGN_REQUIRE(softcap >= 0 && std::isfinite(softcap), "its softcap is negative or not finite");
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
        const double code =
            key >= past ? fresh_element() : inputs[old].as<uint8_t>()[pages.offset(head, slot, i)] ^ pages.flip();
        return (code - kZeroCode) * (old == kValueCache ? value_step : 1);
      }
      if (key >= past) return fresh_element();
      const int64_t place = head * cache[2] + slot;
      const Input scales = old == kKeyCache ? kKeyScales : kValueScales;
      return inputs[old].get(place * q[3] + i) * (inputs.size() > scales ? inputs[scales].get(place) : 1);
    };
    const auto score = [&](int64_t key) {
      double sum = 0;
      for (int64_t i = 0; i < q[3]; ++i)
        sum += inputs[kQueries].get(row * q[3] + i) * element(kKeyCache, kKeys, key, i);
      return softcap > 0 ? softcap * std::tanh(sum * scale / softcap) : sum * scale;
    };
    double largest = -kInfinity;
    for (int64_t key = first_seen_by(token); key <= token; ++key) largest = std::max(largest, score(key));
    // A block of columns at a time, so that the sums need no allocation.
    std::array<double, 128> sums{};
    for (int64_t first = 0; first < q[3]; first += std::ssize(sums)) {
      const int64_t width = std::min(std::ssize(sums), q[3] - first);
      sums = {};
      double total = 0;
      for (int64_t key = first_seen_by(token); key <= token; ++key) {
        const double weight = std::exp(score(key) - largest);
        total += weight;
        for (int64_t i = 0; i < width; ++i) sums[i] += weight * element(kValueCache, kValues, key, first + i);
      }
      for (int64_t i = 0; i < width; ++i) outputs[0].set(row * q[3] + first + i, sums[i] / total);
    }
  }
  return {};
}

double CachedAttention::work(TypeList inputs, TypeList /*outputs*/) const {
  // With the cache half full.
  return static_cast<double>(inputs[kQueries].elements()) * static_cast<double>(slots_of(inputs[kKeyCache].shape));
}

void add_cache(OpRegistry& registry) {
  registry.add<CacheUpdate>();
  registry.add<CacheCodes>();
  registry.add<CacheMask>();
  registry.add<CachedAttention>();
}

}  // namespace dragonet::ops
