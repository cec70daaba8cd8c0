#pragma once

#include <array>
#include <random>

#include "base/result.h"
#include "generate/schema.h"
#include "text/constraint/matcher.h"

namespace dragonet::llm {

// Whether a pass also tries guesses at the next tokens. The numbers are the C API's.
enum class Speculation { kAuto, kOn, kOff };

inline std::span<const std::string_view> names_of(Speculation /*tag*/) {
  static constexpr std::array<std::string_view, 3> kNames = {"auto", "on", "off"};
  return kNames;
}

// They apply in this order, as in `transformers`.
struct Sampling {
  Tokens suppress_tokens;
  Tree logit_bias = Tree::Map();     // What is added to a token's logit, by its id as text.
  double repetition_penalty = 1;     // Of every token of the prompt and the reply so far.
  int64_t no_repeat_ngram_size = 0;  // No run of so many of those tokens comes twice. 0 allows any.
  double temperature = 1;            // 0 takes the likeliest token.
  int64_t top_k = 0;                 // 0 keeps all.
  double top_p = 1;
  double min_p = 0;  // Leaves out the tokens that are under this share of the likeliest.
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
  // If `sampling` is wrong, nothing changes.
  Status restart(const Sampling& sampling, int64_t vocabulary);
  // Changes `logits`. `history` are within them, or negative. With a `matcher`, it picks only a token that that allows.
  Token pick(std::span<float> logits, std::span<const Token> history, constraint::Matcher* matcher);

 private:
  Sampling sampling_;
  std::vector<std::pair<Token, float>> biases_;
  std::mt19937_64 engine_{0};  // Its numbers are the same everywhere, which a distribution's are not.
  Tokens candidates_;
};

}  // namespace dragonet::llm
