// A finished grammar, with the cached masks of the tokens that it allows.
#pragma once

#include "text/constraint/lexeme_masks.h"

namespace dragonet::llm::constraint {

// Any number of replies may share a constraint, on any threads.
class Constraint {
 public:
  // `grammar` must have been made with the vocabulary's alphabet.
  static Result<std::shared_ptr<Constraint>> create(std::shared_ptr<const Vocabulary> vocabulary, Grammar grammar,
                                                    RuleId root);
  Constraint(std::shared_ptr<const Vocabulary> vocabulary, Grammar grammar, RuleId root)
      : vocabulary_(std::move(vocabulary)), grammar_(std::move(grammar)), root_(root), masks_(grammar_, *vocabulary_) {}

 private:
  friend class Matcher;

  std::shared_ptr<const Vocabulary> vocabulary_;
  Grammar grammar_;
  RuleId root_;
  LexemeMasks masks_;
  // The mask for a first token whose leading space is dropped. It is cached because computing it runs the parser over
  // half the vocabulary.
  std::once_flag has_spaced_start_;
  TokenMask spaced_start_;
};

// Compiles a model's constraints, and caches the last few, so that a reply reuses the masks of earlier replies with the
// same schema. It is thread-safe.
class Constraints {
 public:
  using Build = std::function<Result<RuleId>(Grammar&)>;

  // The arguments are passed to Vocabulary, which is built on first use.
  Constraints(const Tokenizer& tokenizer, int64_t size, Tokens stop_tokens, Tokens visible_specials = {})
      : tokenizer_(tokenizer),
        size_(size),
        stop_tokens_(std::move(stop_tokens)),
        visible_specials_(std::move(visible_specials)) {}

  // The texts are untrusted.
  Result<std::shared_ptr<Constraint>> json_schema(std::string_view text);
  Result<std::shared_ptr<Constraint>> regex(std::string_view text);
  // `build` adds the rules, and returns the root. It runs only if no constraint with the same `key` is cached.
  Result<std::shared_ptr<Constraint>> custom(std::string_view key, const Build& build);

 private:
  Result<std::shared_ptr<Constraint>> find(std::string key, const Build& build);

  const Tokenizer& tokenizer_;
  int64_t size_;
  Tokens stop_tokens_, visible_specials_;
  std::mutex mutex_;
  std::shared_ptr<const Vocabulary> vocabulary_;
  std::vector<std::pair<std::string, std::shared_ptr<Constraint>>> recent_;  // The most recent is last.
};

}  // namespace dragonet::llm::constraint
