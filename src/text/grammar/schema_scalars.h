// The lexemes of a JSON schema's strings, numbers, booleans and null.
#pragma once

#include "text/grammar/grammar.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema_branches.h"

namespace dragonet::llm::constraint {

class Scalars {
 public:
  Scalars(Brancher& brancher, Budget& budget) : brancher_(brancher), budget_(budget) {}

  // Here and below, `constants` are the branch's enum and const values.
  Result<Lexeme> strings(const Branch& branch, const std::optional<Constants>& constants);
  // Returns the lexeme of the numbers, booleans and null. With `is_canonical`, each constant has only one text.
  Result<Lexeme> bare_values(const Branch& branch, const std::optional<Constants>& constants, bool is_canonical);
  // Returns the lexeme of the strings that satisfy any of `branches`.
  Result<Lexeme> strings(const Branches& branches);
  // Compiles a pattern, or returns it from the cache. `place` is the part of the schema that an error points to.
  Result<const Automaton*> pattern(const std::string& text, Matching matching, const Tree& place);

 private:
  Brancher& brancher_;
  Budget& budget_;
  std::map<std::pair<std::string, Matching>, Automaton> patterns_;
  std::map<std::string, Automaton> numbers_;
};

}  // namespace dragonet::llm::constraint
