#include "generate/drafter.h"

#include <utility>

namespace dragonet::llm {
namespace {

constexpr unsigned kHashBits = 16;
constexpr float kLearningRate = 0.125F;

}  // namespace

void Drafter::restart(std::span<const Token> prompt) {
  ends_.assign(size_t{1} << kHashBits, 0);
  seen_ = matched_ = 0;
  follow(prompt);
  // The rates are reset after the prompt, because repetition in a prompt says little about the reply.
  hit_rates_ = {0.3F, 0.45F, 0.6F, 0.7F, 0.75F, 0.8F, 0.9F};
}

void Drafter::follow(std::span<const Token> tokens) {
  while (seen_ < std::ssize(tokens)) {
    if (matched_ > 0) {
      const bool is_hit = tokens[source_++] == tokens[seen_];
      hit_rate(matched_) += ((is_hit ? 1.0F : 0.0F) - hit_rate(matched_)) * kLearningRate;
      matched_ = is_hit ? matched_ + 1 : 0;
    }
    ++seen_;
    uint32_t hash = 0;
    for (int64_t length = 1; length <= std::min<int64_t>(seen_, 8); ++length) {
      hash = (hash + static_cast<uint32_t>(tokens[seen_ - length]) + 1) * 0x9e3779b1U;
      // The last 1, 2, 4 and 8 tokens are looked up.
      if ((length & (length - 1)) != 0) continue;
      const int64_t end = std::exchange(ends_[hash >> (32 - kHashBits)], static_cast<int32_t>(seen_));
      int64_t same = 0;
      while (end < seen_ && same < std::min(end, 2 * kLongMatch) && tokens[end - 1 - same] == tokens[seen_ - 1 - same])
        ++same;
      if (same <= matched_) continue;
      source_ = end;
      matched_ = same;
    }
  }
}

void Drafter::extend(Tokens& tokens, int64_t count, float least) {
  follow(tokens);
  float chance = 1;
  float expected = 0;
  for (int64_t i = 0; i < count; ++i) expected += chance *= hit_rate(matched_ + i);
  if (matched_ == 0 || expected <= least) return;
  // A match near the end continues into the draft tokens themselves, which extends a short cycle. Negative tokens are
  // the rows of a photo, and are never drafted.
  for (int64_t i = 0; i < count && tokens[source_ + i] >= 0; ++i) tokens.push_back(tokens[source_ + i]);
}

}  // namespace dragonet::llm
