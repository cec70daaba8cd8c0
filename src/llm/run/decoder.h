#pragma once

#include "llm/run/schema.h"
#include "runtime/session.h"

namespace dragonet::llm {

// Runs a language model's two methods, and knows which tokens their cache holds.
class Decoder {
 public:
  Status open(const std::shared_ptr<const Program>& program);

  int64_t vocabulary() const { return logits_.type.elements(); }
  const Tokens& cached() const { return cached_; }
  void keep_first(size_t count) { cached_.resize(count); }
  void abandon_cache() { abandon(cached_); }
  // Adds tokens to the cache, and gives the last one's logits, which last until the next call. If `all_logits` is not
  // null, it gets every token's.
  Result<std::span<float>> feed(std::span<const Token> tokens, float* all_logits, Interruption* interruption);

 private:
  // Of the graph that is to take the first of so many tokens.
  int64_t next_length(int64_t tokens) const;
  Status run(int method, std::span<const Input> inputs, const Tensor& room, Interruption* interruption);

  std::unique_ptr<Session> session_;
  int layers_ = 0, head_ = 0;
  std::vector<int64_t> lengths_;  // That `layers` takes, shortest first.
  Tensor tokens_, hidden_, logits_;
  Tokens cached_;
};

}  // namespace dragonet::llm
