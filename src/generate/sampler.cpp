#include "generate/sampler.h"

#include <algorithm>
#include <cfloat>
#include <charconv>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/record.h"

namespace dragonet::llm {

namespace {

Status validate_sampling(const Sampling& sampling) {
  DGN_REQUIRE(std::isfinite(sampling.repetition_penalty) && sampling.repetition_penalty > 0,
              "repetition_penalty must be above 0 (1 disables it), not ", sampling.repetition_penalty);
  DGN_REQUIRE(std::isfinite(sampling.temperature) && sampling.temperature >= 0, "temperature must be 0 or more, not ",
              sampling.temperature);
  DGN_REQUIRE(sampling.no_repeat_ngram_size >= 0, "no_repeat_ngram_size must be 0 or more (0 disables it), not ",
              sampling.no_repeat_ngram_size);
  DGN_REQUIRE(sampling.top_k >= 0, "top_k must be 0 or more (0 keeps all tokens), not ", sampling.top_k);
  DGN_REQUIRE(sampling.top_p > 0 && sampling.top_p <= 1, "top_p must be above 0, and at most 1, not ", sampling.top_p);
  DGN_REQUIRE(sampling.min_p >= 0 && sampling.min_p <= 1, "min_p must be from 0 to 1, not ", sampling.min_p);
  DGN_REQUIRE(sampling.logit_bias.as<Tree::Map>() != nullptr, "logit_bias must map token ids to numbers");
  return {};
}

// Forbids each token that would complete an n-gram of `size` which the history already has.
void forbid_repeats(std::span<float> logits, std::span<const Token> history, int64_t size) {
  if (size == 0 || size > std::ssize(history)) return;
  const std::span<const Token> begun = history.last(size - 1);
  for (int64_t first = 0; first + size <= std::ssize(history); ++first) {
    const Token next = history[first + size - 1];
    if (next >= 0 && std::ranges::equal(history.subspan(first, size - 1), begun)) logits[next] = -INFINITY;
  }
}

}  // namespace

Status Sampler::restart(const Sampling& sampling, int64_t vocabulary) {
  DGN_TRY(validate_sampling(sampling));
  std::vector<std::pair<Token, float>> biases;
  for (const auto& [id, given] : *sampling.logit_bias.as<Tree::Map>()) {
    Token token = -1;
    const char* end = std::from_chars(id.data(), id.data() + id.size(), token).ptr;
    DGN_REQUIRE(end == id.data() + id.size() && token >= 0 && token < vocabulary, "logit_bias has '", id,
                "', which is not a token id in a vocabulary of ", vocabulary);
    double bias = NAN;
    DGN_REQUIRE(from_tree(given, bias).ok() && bias <= FLT_MAX, "the logit_bias of token ", token,
                " must be a finite number, or minus infinity");
    biases.emplace_back(token, bias < -FLT_MAX ? -INFINITY : static_cast<float>(bias));
  }
  for (const Token token : sampling.suppress_tokens) {
    if (token >= 0 && token < vocabulary) biases.emplace_back(token, -INFINITY);
  }
  biases_ = std::move(biases);
  sampling_ = sampling;
  engine_.seed(sampling.seed);
  return {};
}

Token Sampler::pick(std::span<float> logits, std::span<const Token> history, constraint::Matcher* matcher) {
  for (const auto& [token, bias] : biases_) logits[token] += bias;
  if (const auto penalty = static_cast<float>(sampling_.repetition_penalty); penalty != 1) {
    candidates_.assign(history.begin(), history.end());
    std::erase_if(candidates_, [](Token token) { return token < 0; });
    std::ranges::sort(candidates_);
    candidates_.erase(std::ranges::unique(candidates_).begin(), candidates_.end());
    for (const Token token : candidates_)
      logits[token] = logits[token] > 0 ? logits[token] / penalty : logits[token] * penalty;
  }
  // A constraint may allow only tokens that repeat, so it overrides no_repeat_ngram_size.
  if (matcher == nullptr) forbid_repeats(logits, history, sampling_.no_repeat_ngram_size);
  // NaN would break the sorting below.
  std::ranges::replace_if(logits, [](float logit) { return std::isnan(logit); }, -INFINITY);
  if (matcher != nullptr) matcher->mask(logits);
  const auto best = static_cast<Token>(std::ranges::max_element(logits) - logits.begin());
  const double peak = logits[best];
  if (sampling_.temperature == 0 || !std::isfinite(peak)) return best;

  const auto likelier = [&](Token a, Token b) { return logits[a] != logits[b] ? logits[a] > logits[b] : a < b; };
  candidates_.resize(logits.size());
  std::iota(candidates_.begin(), candidates_.end(), 0);
  if (sampling_.top_k > 0 && sampling_.top_k < std::ssize(candidates_)) {
    std::ranges::partial_sort(candidates_, candidates_.begin() + sampling_.top_k, likelier);
    candidates_.resize(sampling_.top_k);
  }
  double total = 0;
  for (const Token token : candidates_)
    total += logits[token] = static_cast<float>(std::exp((logits[token] - peak) / sampling_.temperature));
  if (sampling_.top_p < 1) {
    // The tokens below this weight sum to less than what top_p leaves out, so they can be dropped without sorting.
    const double least = (1 - sampling_.top_p) * total / static_cast<double>(candidates_.size());
    std::erase_if(candidates_, [&](Token token) { return logits[token] < least && token != best; });
    std::ranges::sort(candidates_, likelier);
    const double wanted = sampling_.top_p * std::exchange(total, 0);
    size_t kept = 0;
    while (kept < candidates_.size() && total < wanted) total += logits[candidates_[kept++]];
    candidates_.resize(kept);
  }
  if (sampling_.min_p > 0) {
    // The likeliest token weighs 1.
    std::erase_if(candidates_, [&](Token token) { return logits[token] < sampling_.min_p; });
    total = 0;
    for (const Token token : candidates_) total += logits[token];
  }
  double left = static_cast<double>(engine_() >> 11U) * 0x1p-53 * total;
  for (const Token token : candidates_) {
    left -= logits[token];
    if (left < 0) return token;
  }
  return best;
}

}  // namespace dragonet::llm
