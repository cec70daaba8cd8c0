// Matches the regular expressions that cut a text into words. The compiler has turned each into steps.
#pragma once

#include "base/result.h"
#include "text/schema.h"

namespace dragonet::llm {

// A match, or a stretch between two.
struct Stretch {
  std::u32string_view text;
  bool is_match;
};

bool contains(const CharacterSet& set, char32_t character);
Status validate(const Pattern& pattern);
// Returns the whole text in stretches. It fails rather than take more than linear time.
Result<std::vector<Stretch>> find_matches(const Pattern& pattern, std::u32string_view text);
// Cuts `text` at the matches, and adds the parts to `words`.
Status split(const Pattern& pattern, std::u32string_view text, std::vector<std::u32string_view>& words);

}  // namespace dragonet::llm
