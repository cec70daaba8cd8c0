// Parses a regular expression, in the syntax of Python's `re`.
#pragma once

#include "base/result.h"
#include "text/grammar/character_classes.h"

namespace dragonet::llm::constraint {

struct Regex {
  // kLineEnd is `$`, which also matches before a newline that ends the text.
  enum class Kind { kSequence, kChoice, kRepeat, kCharacter, kStart, kEnd, kLineEnd, kAhead, kNotAhead };

  Kind kind = Kind::kSequence;
  std::vector<Regex> parts;
  CharacterClass characters;
  int32_t least = 0, most = 0;  // The counts of a kRepeat.
};

Result<Regex> parse_regex(std::string_view text);

}  // namespace dragonet::llm::constraint
