// A cache of keys or values, [B, G, S, E], whose first `position` rows are filled. `position` is an int64 scalar.
// A cache that is a `ring` keeps only the last S rows, with that of position j in slot j % S.
#pragma once

#include "ops/op.h"

namespace dragonet::ops {

// The cache with `rows` [B, G, L, E] written from `position` on. Inputs: the cache, the rows and the position.
// Where it only gives a state its new value, the executor writes just those rows.
struct CacheUpdate {
  bool ring = false;  // It then takes any position from 0 on, and L is at most S.

  static constexpr std::string_view name() { return "cache_update"; }
  void fields(auto& field) { field("ring", ring); }
  static Result<Types> infer(TypeList inputs);
  Status evaluate(Views inputs, Views outputs) const;
};

// Causal attention of L new tokens over the filled rows of the caches and then themselves.
// Inputs: q [B, H, L, E], k and v [B, G, L, E], the two caches, and the position, which is held between 0 and S.
// The caches may be narrower than the rest. If they are int8, each row's scale follows: two more caches, [B, G, S, 1].
struct CachedAttention {
  enum Input : size_t { kQueries, kKeys, kValues, kKeyCache, kValueCache, kPosition, kKeyScales, kValueScales };

  double scale = 1;
  int64_t window = 0;  // If not 0, a token sees only so many, itself among them.
  double softcap = 0;  // If not 0, a score is softcap * tanh(scale * q.k / softcap).
  // The window is then from 1 to S + 1, and the position is held between 0 and 2S. A caller passes S + p % S for a
  // position p beyond S, so that no backend needs a remainder.
  bool ring = false;

  static constexpr std::string_view name() { return "cached_attention"; }
  void fields(auto& field) {
    field("scale", scale);
    field("window", window);
    field("softcap", softcap);
    field("ring", ring);
  }
  int64_t last_position(int64_t slots) const { return ring ? 2 * slots : slots; }
  int64_t position(Views inputs) const {
    return std::clamp<int64_t>(*inputs[kPosition].as<int64_t>(), 0, last_position(inputs[kKeyCache].shape()[2]));
  }
  static int64_t slot_of(int64_t key, int64_t slots) { return key < slots ? key : key - slots; }
  int64_t first_seen_by(int64_t token) const { return window > 0 ? std::max<int64_t>(token + 1 - window, 0) : 0; }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return {.saturable = {kPosition, kPosition + 1}, .is_matmul = true}; }
  static double work(TypeList inputs, TypeList outputs);
};

void add_cache(OpRegistry& registry);

}  // namespace dragonet::ops
