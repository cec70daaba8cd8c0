// The sets of characters that a regular expression names.
#pragma once

#include "text/grammar/automaton.h"

namespace dragonet::llm::constraint {

// Python counts much of Unicode as letters, digits or space, and the runtime has no tables for that. So a class has a
// set that surely matches and a set that possibly does. A reply uses only the first: \w writes ASCII, and \W writes
// nothing that may be a letter.
struct CharacterClass {
  CharacterSet sure, possible;

  static CharacterClass exactly(const CharacterSet& set) { return {set, set}; }
  // `letter` is one of dDsSwW.
  static CharacterClass named(char32_t letter);

  CharacterClass negated() const { return {complement(possible), complement(sure)}; }
  CharacterClass in_either_case() const;
};

}  // namespace dragonet::llm::constraint
