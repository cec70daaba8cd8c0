#include "ops/cache.h"

#include <cmath>

#include "base/rows.h"

namespace dragonet::ops {

Result<Types> CacheUpdate::infer(TypeList inputs) {
  DGN_TRY(expect_inputs(inputs, 3, 3));
  DGN_TRY(expect_rows_of(inputs[0], inputs[1], inputs[2]));
  return Types{inputs[0]};
}

Status CacheUpdate::evaluate(Views inputs, Views outputs) const {
  DGN_TRY(expect_room(inputs[0].type, inputs[1].type, inputs[2], ring));
  convert(inputs[0], outputs[0]);
  write_rows(outputs[0], inputs[1], inputs[2]);
  return {};
}

Result<Types> CachedAttention::infer(TypeList inputs) const {
  DGN_TRY(expect_inputs(inputs, 6, 8));
  DGN_TRY(expect_floats(inputs.first(kKeyCache)));
  DGN_TRY(expect_same_dtype(inputs.first(kKeyCache)));
  const TensorType& cache = inputs[kKeyCache];
  DGN_TRY(expect_rows_of(cache, {cache.dtype, inputs[kKeys].shape}, inputs[kPosition]));
  const TensorType scales{DType::kFloat32, cache.shape.slice(0, 3) + Shape{1}};
  DGN_REQUIRE(cache.dtype == DType::kInt8
                  ? inputs.size() == 8 && inputs[kKeyScales] == scales && inputs[kValueScales] == scales
                  : inputs.size() == 6 && is_float(cache.dtype),
              "its caches must be floats, or int8 with scales of ", scales);
  const Shape& q = inputs[kQueries].shape;
  const Shape& k = inputs[kKeys].shape;
  DGN_REQUIRE(inputs[kValues] == inputs[kKeys] && inputs[kValueCache] == inputs[kKeyCache] && q.size() == 4 &&
                  q[0] == k[0] && k[1] > 0 && q[1] % k[1] == 0 && q.slice(2, 4) == k.slice(2, 4),
              "its queries, keys, values and caches do not match");
  DGN_REQUIRE(window >= 0, "its window is negative");
  DGN_REQUIRE(softcap >= 0 && std::isfinite(softcap), "its softcap is negative or not finite");
  DGN_REQUIRE(!ring || (window > 0 && window - 1 <= cache.shape[2]), "a ring of ", cache.shape[2],
              " rows needs a window from 1 to ", cache.shape[2] + 1);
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
      if (key >= past) return inputs[fresh].get((head * q[2] + key - past) * q[3] + i);
      const int64_t place = head * cache[2] + slot_of(key, cache[2]);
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

double CachedAttention::work(TypeList inputs, TypeList /*outputs*/) {
  // With the cache half full.
  return static_cast<double>(inputs[kQueries].elements()) * static_cast<double>(inputs[kKeyCache].shape[2]);
}

void add_cache(OpRegistry& registry) {
  registry.add<CacheUpdate>();
  registry.add<CachedAttention>();
}

}  // namespace dragonet::ops
