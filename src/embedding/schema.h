// The `task` that an embedding model's file holds.
//
// The first method takes `ids` and `mask`, int64 [texts, tokens], and `weights`, float32 [texts, poolings, tokens],
// which give each token's weight in each pooling. It returns float32 [texts, width or more].
#pragma once

#include "text/schema.h"

namespace dragonet::embedding {

inline constexpr std::string_view kTaskName = "embedding";

// How the tokens' vectors are pooled into one. The names are those of sentence-transformers.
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
  int64_t max_tokens = 0;  // Includes special tokens. A longer text loses its end, or with `keeps_end` its start.
  bool keeps_end = false;
  llm::Token padding = 0;
  std::vector<NamedPrompt> prompts;
  std::string default_prompt;
  std::vector<Pooling> poolings;
  bool pools_prompt = true;
  // If a prompt's tokens end with one of these, that token is not counted as part of the prompt, because it will follow
  // the text.
  llm::Tokens special_tokens;
  bool normalizes = false;  // The method's result is scaled to a length of 1, and then cut to `width`.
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
