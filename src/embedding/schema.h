// What a file holds of an embedding model, as its task.
//
// Its first method takes `ids` and `mask`, int64 [texts, tokens], and `weights`, float32 [texts, poolings, tokens],
// which say how much each token counts in each pooling. It gives float32 [texts, width or more].
#pragma once

#include "text/schema.h"

namespace dragonet::embedding {

inline constexpr std::string_view kTaskName = "embedding";

// How the tokens' vectors become one. The names are those of sentence-transformers.
enum class Pooling { kFirst, kMax, kMean, kMeanBySquareRoot, kWeightedMean, kLast };

inline std::span<const std::string_view> names_of(Pooling /*tag*/) {
  static constexpr std::array<std::string_view, 6> kNames = {"cls",          "max",      "mean", "mean_sqrt_len_tokens",
                                                             "weightedmean", "lasttoken"};
  return kNames;
}

struct NamedPrompt {
  std::string name, text;

  void fields(auto& field) {
    field("name", name);
    field("text", text);
  }
};

struct TaskData {
  std::string name, architecture;
  llm::TokenizerData tokenizer;
  int64_t max_tokens = 0;  // With the special tokens. A longer text loses its end, or with `keeps_end` its start.
  bool keeps_end = false;
  llm::Token padding = 0;
  std::vector<NamedPrompt> prompts;
  std::string default_prompt;
  std::vector<Pooling> poolings;
  bool pools_prompt = true;
  llm::Tokens special_tokens;  // One that ends a prompt alone is not the prompt's, as it comes after the text.
  bool normalizes = false;     // The method's result is scaled to a length of 1, and then cut to `width`.
  int64_t width = 0;

  void fields(auto& field) {
    field("name", name);
    field("architecture", architecture);
    field("tokenizer", tokenizer);
    field("max_tokens", max_tokens);
    field("keeps_end", keeps_end);
    field("padding", padding);
    field("prompts", prompts);
    field("default_prompt", default_prompt);
    field("poolings", poolings);
    field("pools_prompt", pools_prompt);
    field("special_tokens", special_tokens);
    field("normalizes", normalizes);
    field("width", width);
  }
};

}  // namespace dragonet::embedding
