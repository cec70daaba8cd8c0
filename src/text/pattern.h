// Matches the regular expressions that split a text into words. The compiler has turned each into a list of steps.
#pragma once

#include "base/result.h"
#include "text/schema.h"

namespace dragonet::llm {

// A match, or the text between two matches.
struct Stretch {
  std::u32string_view text;
  bool is_match;
};

bool contains(const CharacterSet& set, char32_t character);
Status validate(const Pattern& pattern);
// Splits the whole text into matches and the stretches between them. It fails rather than take more than linear time.
Result<std::vector<Stretch>> find_matches(const Pattern& pattern, std::u32string_view text);
// Cuts `text` at the matches, and adds the parts to `words`.
Status split(const Pattern& pattern, std::u32string_view text, std::vector<std::u32string_view>& words);

}  // namespace dragonet::llm
