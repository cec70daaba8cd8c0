#pragma once

#include <optional>

#include "base/memory_budget.h"
#include "base/tensor.h"
#include "base/tree.h"
#include "embedding/schema.h"
#include "text/tokenizer.h"

namespace dragonet::embedding {

// The prompt to put before each text: one of the checkpoint's by `name`, or the caller's `text`. With neither, the
// checkpoint's default is used.
struct PromptChoice {
  std::optional<std::string> name, text;
};

struct TokenizedTexts {
  std::vector<llm::Tokens> tokens;  // Each text's tokens, with its prompt and special tokens.
  int64_t unpooled = 0;             // The number of tokens at the start of each text that pooling ignores.
};

// Makes the inputs of an embedding model's method from texts. Immutable.
class TextInputs {
 public:
  // `task` is untrusted.
  static Result<TextInputs> create(const Tree& task);

  // The tokenizer has been moved out of the result.
  const TaskData& data() const { return data_; }
  // In an error message, the texts are numbered from `first`.
  Result<TokenizedTexts> tokenize(std::span<const std::string_view> texts, const PromptChoice& choice,
                                  size_t first = 0) const;
  // Returns the ids, the mask and the pooling weights of the texts that `rows` selects. No text may exceed `length`
  // tokens.
  Result<std::vector<Tensor>> pad(const TokenizedTexts& texts, std::span<const size_t> rows, int64_t length,
                                  const MemoryBudget& memory) const;

 private:
  Result<std::string> prompt_of(const PromptChoice& choice) const;
  Result<llm::Tokens> tokens_of(std::string_view text) const;

  TaskData data_;
  std::shared_ptr<const llm::Tokenizer> tokenizer_;
};

}  // namespace dragonet::embedding
