// Constrains one reply, token by token.
#pragma once

#include "text/constraint/constraint.h"
#include "text/constraint/parser.h"

namespace dragonet::llm::constraint {

// Until the reply is complete some token is always allowed, so no choice leads to a dead end.
class Matcher {
 public:
  // With `drops_space`, a space at the start of the first token is not part of the reply, as with SentencePiece.
  Matcher(std::shared_ptr<Constraint> constraint, bool drops_space);

  // Returns whether the reply so far satisfies the constraint.
  bool may_end() const;
  // Returns whether nothing can be added. The reply should then end at once, as a model may have no stop token.
  bool must_end();
  // Returns the tokens that may come next, including the stop tokens if the reply may end.
  const TokenMask& allowed();
  // Sets the logits of all other tokens to minus infinity. If no finite logit is left, the allowed tokens' logits
  // become 0.
  void mask(std::span<float> logits);
  // Advances by an allowed token other than a stop token. Any other token is an error, and changes nothing.
  Status accept(Token token);

 private:
  void add_tokens_of(const Thread& thread, size_t trie);
  void add_spaced_tokens();
  bool step_level(size_t depth, uint8_t byte);
  void walk(const TokenTrie& trie, int32_t node, size_t depth);
  void walk_to_exits(const TokenTrie& trie, int32_t node, size_t depth, std::span<const int32_t> exits);
  void remove_used(const TokenTrie& trie, int32_t node, size_t depth, TokenMask& mask);
  Threads after(Threads threads, Token token);

  std::shared_ptr<Constraint> constraint_;
  const Vocabulary* vocabulary_;
  Parser parser_;
  Threads threads_;
  bool drops_space_;
  bool is_mask_current_ = false, has_next_token_ = false;
  TokenMask mask_;
  std::vector<Threads> levels_;  // The threads after each byte of the token that is being tried.
  int64_t work_limit_ = 0;
};

}  // namespace dragonet::llm::constraint
