// A cache of keys or values, [B, G, S, E], whose first `position` rows are filled. `position` is an int64 scalar.
// A cache that is a `ring` keeps only the last S rows, with that of position j in slot j % S. One in pages
// (base/pages.h) has B = 1, and S is the slots of all its pages.
#pragma once

#include <optional>

#include "base/encoding.h"
#include "base/rows.h"
#include "ops/op.h"

namespace dragonet::ops {

// The cache with new rows written from `position` on. Inputs: the cache, the rows and the position.
// Where it only gives a state its new value, the executor writes just those rows.
struct CacheUpdate : RowWrite {
  static constexpr std::string_view name() { return "cache_update"; }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// float32 as the uint8 codes of a cache in pages.
struct QuantizedCache {
  static constexpr Family kFamily = Family::kElementwise;
  double step = 1;

  static constexpr std::string_view name() { return "cache_codes"; }
  void fields(auto& field) { field("step", step); }
  Encoding encoding() const { return {8, static_cast<float>(step), kZeroCode}; }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Interval bound(Intervals /*operands*/, TypeList /*inputs*/) { return {0, UINT8_MAX}; }
};

// Which of the earlier tokens a new one sees.
struct Sight {
  int64_t window = 0;  // If not 0, a token sees only so many, itself among them.
  // The window is then from 1 to S + 1, and the position is held between 0 and 2S. A caller passes S + p % S for a
  // position p beyond S, so that no backend needs a remainder.
  bool ring = false;
  bool mutual = false;  // Each new token also sees the later new ones, as those of a photo may.

  void fields(auto& field) {
    field("window", window);
    field("ring", ring);
    field("mutual", mutual);
  }
  Status validate(int64_t slots) const;
  int64_t last_position(int64_t slots) const { return ring ? 2 * slots : slots; }
  int64_t held(const TensorView& position, int64_t slots) const {
    return std::clamp<int64_t>(*position.as<int64_t>(), 0, last_position(slots));
  }
  static int64_t slot_of(int64_t key, int64_t slots) { return key < slots ? key : key - slots; }
  int64_t first_seen_by(int64_t token) const { return window > 0 ? std::max<int64_t>(token + 1 - window, 0) : 0; }
  int64_t last_seen_by(int64_t token, int64_t newest) const { return mutual ? newest : token; }
};

// Whether each new token sees each slot and then each new token, as bool [1, 1, L, S + L]. Its input is the position.
struct CacheMask : Sight {
  int64_t tokens = 1, slots = 0;

  static constexpr std::string_view name() { return "cache_mask"; }
  void fields(auto& field) {
    Sight::fields(field);
    field("tokens", tokens);
    field("slots", slots);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// Causal attention of L new tokens over the filled rows of the caches and then themselves.
// Inputs: q [B, H, L, E], k and v [B, G, L, E], the two caches, and the position, which is held between 0 and S.
// The caches may be narrower than the rest. If they are int8, each row's scale follows: two more caches, [B, G, S, 1].
// If they are in pages, k and v are codes too, and the position's CacheMask may follow, for a backend that wants it.
// If they are floats, a bias may follow, which is added to the scaled scores: [1, H, L, S + L], in a CacheMask's order.
struct CachedAttention : Sight {
  enum Input : size_t { kQueries, kKeys, kValues, kKeyCache, kValueCache, kPosition, kKeyScales, kValueScales };
  static constexpr size_t kMask = kKeyScales, kScoreBias = kKeyScales;

  double scale = 1;
  double softcap = 0;  // If not 0, a score is softcap * tanh(scale * q.k / softcap).
  CacheLayout key_layout = CacheLayout::kRows, value_layout = CacheLayout::kRows;
  // For computing in integers: a key's step is 1, and a value's this. The bounds are of the queries, and of q.k for
  // each key head; only a backend reads them.
  double value_step = 1, query_bound = 0;
  std::vector<double> score_bounds;

  static constexpr std::string_view name() { return "cached_attention"; }
  void fields(auto& field) {
    Sight::fields(field);
    field("scale", scale);
    field("softcap", softcap);
    field("key_layout", key_layout);
    field("value_layout", value_layout);
    field("value_step", value_step);
    field("query_bound", query_bound);
    field("score_bounds", score_bounds);
  }
  bool is_paged() const { return key_layout != CacheLayout::kRows; }
  bool has_bias(size_t inputs) const { return !is_paged() && inputs == kScoreBias + 1; }
  CacheLayout layout_of(size_t cache) const { return cache == kKeyCache ? key_layout : value_layout; }
  int64_t slots_of(const Shape& cache) const { return cache[2] * (is_paged() ? cache[0] : 1); }
  int64_t position(Views inputs) const { return held(inputs[kPosition], slots_of(inputs[kKeyCache].shape())); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return {.saturable = {kPosition, kPosition + 1}, .is_matmul = true}; }
  double work(TypeList inputs, TypeList outputs) const;

 private:
  Status expect_rows(TypeList inputs) const;
  Status expect_codes(TypeList inputs) const;
};

// Attention of L tokens over the first rows of two caches, which an encoder has filled with one row or more.
// Inputs: q [B, H, L, E], the caches of keys and values, which may be narrower floats, and how many rows they have.
struct CrossAttention {
  enum Input : size_t { kQueries, kKeyCache, kValueCache, kRows };

  double scale = 1;
  double softcap = 0;  // As CachedAttention's.

  static constexpr std::string_view name() { return "cross_attention"; }
  void fields(auto& field) {
    field("scale", scale);
    field("softcap", softcap);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return {.saturable = {kRows, kRows + 1}, .is_matmul = true}; }
  static double work(TypeList inputs, TypeList outputs);
};

// Returns the place of the first input that is a cache, if `op` attends to one. Those after it go with the caches.
inline std::optional<size_t> first_cache_of(const Op& op) {
  if (op.as<CachedAttention>() != nullptr) return CachedAttention::kKeyCache;
  if (op.as<CrossAttention>() != nullptr) return CrossAttention::kKeyCache;
  return std::nullopt;
}

void add_cache(OpRegistry& registry);

}  // namespace dragonet::ops
