#pragma once

#include <array>
#include <span>

#include "text/schema.h"

namespace dragonet::llm {

// Guesses that a text goes on as it did where its last tokens came before. Each token takes constant time.
//
// It scores its next guess against every token of a reply, whether or not a pass tried that guess. So it learns at no
// cost when to stop drafting, and when to begin again.
class Drafter {
 public:
  void restart(std::span<const Token> prompt);
  // Appends `count` guesses to the prompt and the reply so far, if over `least` of them are likely to be right.
  void extend(Tokens& tokens, int64_t count, float least);

 private:
  // Matches of this length or more count as alike.
  static constexpr int64_t kLongMatch = 12;

  // Takes in the tokens that it has not yet seen.
  void follow(std::span<const Token> tokens);
  float& hit_rate(int64_t matched) { return hit_rates_[std::min(matched, kLongMatch) / 2]; }

  std::vector<int32_t> ends_;  // By the hash of a few tokens, where they last ended. A collision only loses a match.
  int64_t seen_ = 0;
  int64_t source_ = 0, matched_ = 0;  // The last `matched_` tokens also came just before `source_`.
  // How often the token after a match of each two lengths has lately been the right one.
  std::array<float, kLongMatch / 2 + 1> hit_rates_{};
};

}  // namespace dragonet::llm
