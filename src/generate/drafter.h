#pragma once

#include <array>
#include <span>

#include "text/schema.h"

namespace dragonet::llm {

// Drafts tokens for speculative decoding by n-gram lookup: it finds an earlier occurrence of the last few tokens, and
// proposes what followed them. Each token takes constant time.
//
// The drafter scores its prediction against every token of a reply, whether or not a pass tried that prediction. So it
// learns at no cost when to stop drafting, and when to resume.
class Drafter {
 public:
  void restart(std::span<const Token> prompt);
  // Appends up to `count` draft tokens to `tokens`, the prompt and the reply so far, if more than `least` of them are
  // expected to be accepted.
  void extend(Tokens& tokens, int64_t count, float least);

 private:
  // All matches of at least this length share one hit rate.
  static constexpr int64_t kLongMatch = 12;

  // Indexes the tokens that have not been seen yet, and updates the match and the hit rates.
  void follow(std::span<const Token> tokens);
  float& hit_rate(int64_t matched) { return hit_rates_[std::min(matched, kLongMatch) / 2]; }

  std::vector<int32_t> ends_;  // Maps an n-gram's hash to where it last ended. A collision only loses a match.
  int64_t seen_ = 0;
  int64_t source_ = 0, matched_ = 0;  // The last `matched_` tokens also came just before `source_`.
  // A moving average of how often the token after a match was right. Each entry serves two match lengths.
  std::array<float, kLongMatch / 2 + 1> hit_rates_{};
};

}  // namespace dragonet::llm
