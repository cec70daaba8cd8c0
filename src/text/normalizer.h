#pragma once

#include <unordered_map>

#include "text/unicode.h"

namespace dragonet::llm {

// Applies a tokenizer's normalizers to a text. The Unicode tables come from the file.
class Normalizer {
 public:
  explicit Normalizer(const Composition& tables) : composer_(tables) {}

  // `steps` are untrusted, and must outlive this.
  Status add_steps(std::span<const NormalizerStep> steps);
  Result<std::u32string> operator()(std::u32string_view text) const;

 private:
  struct Step {
    const NormalizerStep* data;
    std::u32string text;
    std::unordered_map<std::u32string, std::u32string> rules;
  };

  // These stop early once the result has over `most` characters.
  Result<std::u32string> apply(const Step& step, std::u32string_view text, size_t most) const;
  static Result<std::u32string> replaced(const Step& step, std::u32string_view text, size_t most);
  static std::u32string mapped(const Step& step, std::u32string_view text, size_t most);

  Composer composer_;
  std::vector<Step> steps_;
};

}  // namespace dragonet::llm
