#include "embedding/text_inputs.h"

#include <algorithm>
#include <cmath>

#include "base/limits.h"
#include "base/record.h"

namespace dragonet::embedding {
namespace {

constexpr int64_t kMostPoolings = 16;

// Returns the weight of token `at`, when the tokens from `first` up to `end` are pooled.
double weight_of(Pooling pooling, int64_t at, int64_t first, int64_t end) {
  // As in sentence-transformers, the first token is taken even if all tokens belong to the prompt.
  if (pooling == Pooling::kFirst) return at == (first < end ? first : 0) && at < end ? 1 : 0;
  if (at < first || at >= end) return 0;
  const auto count = static_cast<double>(end - first);
  switch (pooling) {
    case Pooling::kMean: return 1 / count;
    case Pooling::kMeanBySquareRoot: return 1 / std::sqrt(count);
    case Pooling::kWeightedMean:
      return static_cast<double>(2 * (at + 1)) / static_cast<double>(first + 1 + end) / count;
    case Pooling::kLast: return at + 1 == end ? 1 : 0;
    default: return 1;
  }
}

}  // namespace

Result<TextInputs> TextInputs::create(const Tree& task) {
  TextInputs inputs;
  TaskData& data = inputs.data_;
  DGN_TRY(from_tree(task, data));
  DGN_LET(inputs.tokenizer_, llm::Tokenizer::create(std::move(data.tokenizer)));
  DGN_TRY(expect_at_most(kMaxContext, data.max_tokens, "tokens in a text"));
  DGN_TRY(expect_at_most(kMostPoolings, std::ssize(data.poolings), "poolings"));
  DGN_REQUIRE(data.max_tokens > std::ssize(inputs.tokenizer_->prefix()) + std::ssize(inputs.tokenizer_->suffix()),
              "its ", data.max_tokens, " tokens leave no room for a text besides the special tokens");
  DGN_REQUIRE(!data.poolings.empty() && data.width > 0, "it has no pooling, or no width");
  return inputs;
}

Result<std::string> TextInputs::prompt_of(const PromptChoice& choice) const {
  DGN_REQUIRE(!choice.name || !choice.text, "give a prompt or a prompt's name, not both");
  if (!choice.name) return choice.text.value_or(data_.default_prompt);
  const auto found = std::ranges::find(data_.prompts, *choice.name, &NamedPrompt::name);
  DGN_REQUIRE(found != data_.prompts.end(), "this model has no prompt named '", *choice.name, "'; it has ",
              join(data_.prompts, ", ", [](const NamedPrompt& prompt) { return prompt.name; }));
  return found->text;
}

Result<llm::Tokens> TextInputs::tokens_of(std::string_view text) const {
  DGN_LET(const llm::Tokens whole, tokenizer_->encode(text, false));
  llm::Tokens tokens = tokenizer_->prefix();
  const llm::Tokens& suffix = tokenizer_->suffix();
  const int64_t count = std::min(std::ssize(whole), data_.max_tokens - std::ssize(tokens) - std::ssize(suffix));
  std::copy_n(data_.keeps_end ? whole.end() - count : whole.begin(), count, std::back_inserter(tokens));
  std::ranges::copy(suffix, std::back_inserter(tokens));
  return tokens;
}

Result<TokenizedTexts> TextInputs::tokenize(std::span<const std::string_view> texts, const PromptChoice& choice,
                                            size_t first) const {
  DGN_LET(const std::string prompt, prompt_of(choice));
  const Result<llm::Tokens> alone = tokens_of(prompt);
  if (!alone.ok()) return alone.error().within("the prompt");
  TokenizedTexts result;
  if (!data_.pools_prompt && !prompt.empty() && !alone->empty())
    result.unpooled = std::ssize(*alone) - (std::ranges::count(data_.special_tokens, alone->back()) > 0 ? 1 : 0);
  for (const std::string_view text : texts) {
    Result<llm::Tokens> tokens = prompt.empty() ? tokens_of(text) : tokens_of(cat(prompt, text));
    if (!tokens.ok()) return tokens.error().within(cat("text ", first + result.tokens.size()));
    result.tokens.push_back(std::move(*tokens));
  }
  return result;
}

Result<std::vector<Tensor>> TextInputs::pad(const TokenizedTexts& texts, std::span<const size_t> rows, int64_t length,
                                            const MemoryBudget& memory) const {
  const TensorType integers{DType::kInt64, {std::ssize(rows), length}};
  const TensorType floats{DType::kFloat32, {std::ssize(rows), std::ssize(data_.poolings), length}};
  std::vector<Tensor> inputs;
  for (const TensorType& type : {integers, integers, floats}) {
    DGN_LET(const Buffer buffer, memory.allocate(type.bytes()));
    inputs.push_back({type, buffer.bytes()});
  }
  auto* ids = reinterpret_cast<int64_t*>(inputs[0].view().data);
  auto* mask = reinterpret_cast<int64_t*>(inputs[1].view().data);
  auto* weights = reinterpret_cast<float*>(inputs[2].view().data);
  for (const size_t row : rows) {
    const llm::Tokens& tokens = texts.tokens[row];
    for (int64_t at = 0; at < length; ++at) {
      *ids++ = at < std::ssize(tokens) ? tokens[at] : data_.padding;
      // Attention needs a token to look at, even in a text that has none.
      *mask++ = at == 0 || at < std::ssize(tokens) ? 1 : 0;
    }
    for (const Pooling pooling : data_.poolings) {
      for (int64_t at = 0; at < length; ++at)
        *weights++ = static_cast<float>(weight_of(pooling, at, texts.unpooled, std::ssize(tokens)));
    }
  }
  return inputs;
}

}  // namespace dragonet::embedding
