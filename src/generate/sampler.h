#pragma once

#include <array>
#include <random>

#include "base/result.h"
#include "generate/schema.h"
#include "text/constraint/matcher.h"

namespace dragonet::llm {

// Whether a pass also verifies draft tokens. The numbers are the C API's.
enum class Speculation { kAuto, kOn, kOff };

inline std::span<const std::string_view> names_of(Speculation /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"auto", "on", "off"};
  return kNames;
}

// The settings apply in this order, as in `transformers`.
struct Sampling {
  Tokens suppress_tokens;
  Tree logit_bias = Tree::Map();     // Maps a token's id, as a string, to the number added to its logit.
  double repetition_penalty = 1;     // Applies to every token of the prompt and the reply so far.
  int64_t no_repeat_ngram_size = 0;  // No n-gram of this size occurs twice in those tokens. 0 disables it.
  double temperature = 1;            // 0 takes the likeliest token.
  int64_t top_k = 0;                 // 0 keeps all.
  double top_p = 1;
  double min_p = 0;  // Drops tokens whose probability is below this fraction of the likeliest token's.
  int64_t seed = 0;
  Speculation speculate = Speculation::kAuto;

  void fields(auto& field) {
    field("suppress_tokens", suppress_tokens);
    field("logit_bias", logit_bias);
    field("repetition_penalty", repetition_penalty);
    field("no_repeat_ngram_size", no_repeat_ngram_size);
    field("temperature", temperature);
    field("top_k", top_k);
    field("top_p", top_p);
    field("min_p", min_p);
    field("seed", seed);
    field("speculate", speculate);
  }
};

class Sampler {
 public:
  // If `sampling` is invalid, nothing changes.
  Status restart(const Sampling& sampling, int64_t vocabulary);
  // Samples a token, and overwrites `logits`. Each token in `history` indexes `logits`, or is negative. With a
  // `matcher`, only a token that the matcher allows is picked.
  Token pick(std::span<float> logits, std::span<const Token> history, constraint::Matcher* matcher);

 private:
  Sampling sampling_;
  std::vector<std::pair<Token, float>> biases_;
  std::mt19937_64 engine_{0};  // Its output is the same on every platform, unlike that of the standard distributions.
  Tokens candidates_;
};

}  // namespace dragonet::llm
