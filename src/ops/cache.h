// Operators on an attention cache of keys or values, [B, G, S, E]: batch, key heads, slots and head size. `position` is
// an int64 scalar that counts the filled rows. A `ring` cache keeps only the last S rows, with position j in slot j %
// S. A paged cache (base/pages.h) has B = 1, and S counts the slots of all its pages.
#pragma once

#include <optional>

#include "base/encoding.h"
#include "base/rows.h"
#include "ops/op.h"

namespace dragonet::ops {

// Returns the cache with new rows written from `position` on. Inputs: the cache, the rows and the position. If the
// result is only used as a state's new value, the executor writes just those rows.
struct CacheUpdate : RowWrite {
  static constexpr std::string_view name() { return "cache_update"; }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// Quantizes float32 to the uint8 values that a paged cache holds.
struct QuantizedCache {
  static constexpr Family kFamily = Family::kElementwise;
  double step = 1;  // The quantization scale.

  static constexpr std::string_view name() { return "cache_codes"; }
  void fields(auto& field) { field("step", step); }
  Encoding encoding() const { return {8, static_cast<float>(step), kCacheZeroPoint}; }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Interval bound(Intervals /*operands*/, TypeList /*inputs*/) { return {0, UINT8_MAX}; }
};

// Says which keys a new token attends to. Keys and tokens are numbered by their position in the sequence.
struct KeyVisibility {
  int64_t window = 0;  // If not 0, the length of the sliding window, which includes the token itself.
  // In a ring, the window must be from 1 to S + 1, and the position is clamped between 0 and 2S. For a position p
  // beyond S the caller passes S + p % S, so that no backend has to compute a remainder.
  bool ring = false;
  bool mutual = false;  // Each new token also attends to the later new tokens, as an image's tokens may.

  void fields(auto& field) {
    field("window", window);
    field("ring", ring);
    field("mutual", mutual);
  }
  Status validate(int64_t slots) const;
  int64_t last_position(int64_t slots) const { return ring ? 2 * slots : slots; }
  // Returns the position, clamped to its valid range.
  int64_t held(const TensorView& position, int64_t slots) const {
    return std::clamp<int64_t>(*position.as<int64_t>(), 0, last_position(slots));
  }
  static int64_t slot_of(int64_t key, int64_t slots) { return key < slots ? key : key - slots; }
  int64_t first_seen_by(int64_t token) const { return window > 0 ? std::max<int64_t>(token + 1 - window, 0) : 0; }
  int64_t last_seen_by(int64_t token, int64_t newest) const { return mutual ? newest : token; }
};

// Returns the attention mask of L new tokens as bool [1, 1, L, S + L]. Its columns are the cache's slots and then the
// new tokens. The only input is the position.
struct CacheMask : KeyVisibility {
  int64_t tokens = 1, slots = 0;

  static constexpr std::string_view name() { return "cache_mask"; }
  void fields(auto& field) {
    KeyVisibility::fields(field);
    field("tokens", tokens);
    field("slots", slots);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// Causal attention of L new tokens over the filled rows of the caches and over the new tokens themselves.
// Inputs: q [B, H, L, E], k and v [B, G, L, E], the two caches, and the position, which is clamped between 0 and S. The
// caches may have a narrower dtype than q. Further inputs depend on that dtype:
//   int8 caches are followed by two caches of per-row scales, [B, G, S, 1].
//   Paged caches need quantized k and v, and may be followed by the CacheMask, for a backend that wants it.
//   Float caches may be followed by a bias for the scaled scores, [1, H, L, S + L], ordered like a CacheMask.
struct CachedAttention : KeyVisibility {
  enum Input : size_t { kQueries, kKeys, kValues, kKeyCache, kValueCache, kPosition, kKeyScales, kValueScales };
  static constexpr size_t kMask = kKeyScales, kScoreBias = kKeyScales;

  double scale = 1;
  double softcap = 0;  // If not 0, a score is softcap * tanh(scale * q.k / softcap).
  CacheLayout key_layout = CacheLayout::kRows, value_layout = CacheLayout::kRows;
  // In a paged cache, keys have the quantization scale 1, and values the scale `value_step`. `query_bound` bounds the
  // queries, and `score_bounds` bounds q.k for each key head. Only a backend that computes in integers reads the
  // bounds.
  double value_step = 1, query_bound = 0;
  std::vector<double> score_bounds;

  static constexpr std::string_view name() { return "cached_attention"; }
  void fields(auto& field) {
    KeyVisibility::fields(field);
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
  Status expect_pages(TypeList inputs) const;
};

// Attention of L tokens over the first rows of two caches, in which an encoder has filled at least one row.
// Inputs: q [B, H, L, E], the key and value caches, which may be narrower floats, and the number of filled rows.
struct CrossAttention {
  enum Input : size_t { kQueries, kKeyCache, kValueCache, kRows };

  double scale = 1;
  double softcap = 0;  // See CachedAttention::softcap.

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

// Returns the index of the first input that is a cache, if `op` attends to a cache. All later inputs describe the
// caches.
inline std::optional<size_t> first_cache_of(const Op& op) {
  if (op.as<CachedAttention>() != nullptr) return CachedAttention::kKeyCache;
  if (op.as<CrossAttention>() != nullptr) return CrossAttention::kKeyCache;
  return std::nullopt;
}

void add_cache(OpRegistry& registry);

}  // namespace dragonet::ops
