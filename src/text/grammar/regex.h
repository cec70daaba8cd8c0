// Turns a regular expression into an automaton.
#pragma once

#include "base/result.h"
#include "text/grammar/automaton.h"

namespace dragonet::llm::constraint {

enum class Matching {
  kWhole,             // As `re.fullmatch`.
  kAnywhere,          // As `re.search`, which is what JSON Schema means by a pattern.
  kPossiblyAnywhere,  // Also accepts the texts for which a match is uncertain: see CharacterClass.
};

// Every accepting state has the label 0.
Result<Automaton> compile_regex(std::string_view text, Matching matching, Budget& budget);

}  // namespace dragonet::llm::constraint
