#pragma once

#include "generate/history.h"

namespace dragonet::llm {

// Runs a language model's three methods.
class Decoder {
 public:
  Status open(const std::shared_ptr<const Program>& program, Rewinding rewinding);

  int64_t vocabulary() const { return logits_.type.elements(); }
  History& history() { return history_; }
  // Adds tokens to the cache, and gives the last one's logits, which last until the next call. If `all_logits` is not
  // null, it gets every token's.
  Result<std::span<float>> feed(std::span<const Token> tokens, float* all_logits, Interruption* interruption);

 private:
  // Of the graph that is to take the first of so many tokens.
  int64_t next_length(int64_t tokens) const;
  // Fills the first `length` rows of `embeddings_`, and returns them.
  Result<TensorView> embed(std::span<const Token> tokens, int64_t length);
  Status run(int method, std::span<const Input> inputs, const TensorView& room, Interruption* interruption);

  std::unique_ptr<Session> session_;
  int embed_ = 0, layers_ = 0, head_ = 0;
  std::vector<int64_t> lengths_;  // That `layers` takes, shortest first.
  Tensor embeddings_, hidden_, logits_;
  History history_;
};

}  // namespace dragonet::llm
