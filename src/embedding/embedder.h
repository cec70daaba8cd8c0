#pragma once

#include "embedding/text_inputs.h"
#include "runtime/session.h"

namespace dragonet::embedding {

// Turns texts into vectors. Calls from several threads run the model one at a time.
class Embedder {
 public:
  static Result<std::unique_ptr<Embedder>> create(const std::shared_ptr<const Program>& program);

  int64_t width() const { return inputs_.data().width; }
  int64_t max_tokens() const { return inputs_.data().max_tokens; }
  // Writes `width()` numbers for each text to `vectors`.
  Status embed(std::span<const std::string_view> texts, const PromptChoice& prompt, std::span<float> vectors,
               Interruption* interruption = nullptr) const;

 private:
  Status find_lengths(const Program& program);
  int64_t padded_length(const llm::Tokens& tokens) const;
  size_t batch_size(const TokenizedTexts& texts, std::span<const size_t> rows) const;
  Status run(const TokenizedTexts& texts, std::span<const size_t> rows, std::span<float> vectors,
             Interruption* interruption) const;

  TextInputs inputs_;
  std::unique_ptr<Session> session_;
  std::vector<int64_t> lengths_;  // The lengths that have a fixed-shape graph, in ascending order.
  int64_t shortest_ = 1;          // The shortest length that the dynamic graph takes.
  int64_t most_rows_ = 1;
};

}  // namespace dragonet::embedding
