#pragma once

#include <optional>

#include "base/memory_budget.h"
#include "base/tensor.h"
#include "base/tree.h"
#include "embedding/schema.h"
#include "text/tokenizer.h"

namespace dragonet::embedding {

// What goes before each text: a prompt of the checkpoint's, the caller's own, or with neither the checkpoint's default.
struct PromptChoice {
  std::optional<std::string> name, text;
};

struct TokenizedTexts {
  std::vector<llm::Tokens> tokens;  // Of each text, with its prompt and special tokens.
  int64_t unpooled = 0;             // So many at the start of each count for nothing in pooling.
};

// Makes the inputs of an embedding model's method from texts. Immutable.
class TextInputs {
 public:
  // `task` is untrusted.
  static Result<TextInputs> create(const Tree& task);

  // Without its tokenizer.
  const TaskData& data() const { return data_; }
  // An error numbers the texts from `first`.
  Result<TokenizedTexts> tokenize(std::span<const std::string_view> texts, const PromptChoice& choice,
                                  size_t first = 0) const;
  // Returns the ids, the mask and the weights of the texts that `rows` number. None has over `length` tokens.
  Result<std::vector<Tensor>> pad(const TokenizedTexts& texts, std::span<const size_t> rows, int64_t length,
                                  const MemoryBudget& memory) const;

 private:
  Result<std::string> prompt_of(const PromptChoice& choice) const;
  Result<llm::Tokens> tokens_of(std::string_view text) const;

  TaskData data_;
  std::shared_ptr<const llm::Tokenizer> tokenizer_;
};

}  // namespace dragonet::embedding
