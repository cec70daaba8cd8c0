// A finished grammar, and what has been learned of the tokens that it allows.
#pragma once

#include "text/constraint/lexeme_masks.h"

namespace dragonet::llm::constraint {

// Any number of replies may share one, on any threads.
class Constraint {
 public:
  // `grammar` was made with the vocabulary's alphabet.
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
  // The mask of a first token whose leading space is dropped. It takes the parser through half the vocabulary.
  std::once_flag has_spaced_start_;
  TokenMask spaced_start_;
};

// Makes a model's constraints, and keeps the last few, so that a reply gains from earlier ones with the same schema.
// Any thread may use it.
class Constraints {
 public:
  using Build = std::function<Result<RuleId>(Grammar&)>;

  // The arguments are those of Vocabulary, which is made at the first use.
  Constraints(const Tokenizer& tokenizer, int64_t size, Tokens stop_tokens, Tokens spelled = {})
      : tokenizer_(tokenizer), size_(size), stop_tokens_(std::move(stop_tokens)), spelled_(std::move(spelled)) {}

  // The texts are untrusted.
  Result<std::shared_ptr<Constraint>> json_schema(std::string_view text);
  Result<std::shared_ptr<Constraint>> regex(std::string_view text);
  // `build` adds any rules, and returns the root. It runs only if no constraint with the same `key` is kept.
  Result<std::shared_ptr<Constraint>> custom(std::string_view key, const Build& build);

 private:
  Result<std::shared_ptr<Constraint>> find(std::string key, const Build& build);

  const Tokenizer& tokenizer_;
  int64_t size_;
  Tokens stop_tokens_, spelled_;
  std::mutex mutex_;
  std::shared_ptr<const Vocabulary> vocabulary_;
  std::vector<std::pair<std::string, std::shared_ptr<Constraint>>> recent_;  // The latest is last.
};

}  // namespace dragonet::llm::constraint
