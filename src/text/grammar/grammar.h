// The grammar of a reply: texts that automata accept, combined in JSON arrays and objects, sequences and choices.
#pragma once

#include "base/result.h"
#include "text/grammar/automaton.h"
#include "text/schema.h"

namespace dragonet::llm::constraint {

// The index of a rule in its grammar.
using RuleId = int32_t;
inline constexpr int32_t kNone = -1;

// A part of the reply that one automaton reads.
struct Lexeme {
  Automaton automaton;
  bool is_quoted = false;  // The text is written as a JSON string, and the automaton reads the decoded characters.
  int32_t most_length = kUnlimited;

  bool is_possible() const { return !automaton.empty() && automaton[0].distance <= most_length; }
};

struct Rule {
  enum class Kind { kChoice, kSequence, kToken, kText, kArray, kObject };

  Kind kind = Kind::kChoice;
  // An array has a rule for each item of its prefix, and then a rule for the rest. An object has a rule for each key's
  // label.
  std::vector<RuleId> parts;
  Token token = kNone;
  int32_t lexeme = kNone;  // For a text, for all keys of an object, or for the items of a uniqueItems array.
  int32_t least = 0, most = kUnlimited;  // How many items or properties.
  // The labels of an object's keys start with the required keys, followed by the other declared keys.
  int32_t required = 0, declared = 0;

  // `Grammar::finish` fills in the members below. A rule can be completed using only rules of a lower height.
  int32_t height = kUnlimited;
  int32_t required_keys = kNone, declared_keys = kNone, lower_keys = kNone;
};

class Grammar {
 public:
  // `alphabet` has the characters that the model can write.
  explicit Grammar(const CharacterSet& alphabet);

  // The text is UTF-8.
  Result<RuleId> literal(std::string_view text);
  // Matches one exact token, which may be special. It adds nothing to the text that other rules read.
  RuleId token(Token token) { return add({.kind = Rule::Kind::kToken, .token = token}); }
  // Matches a text that the regex matches in full.
  Result<RuleId> regex(std::string_view pattern);
  RuleId sequence(std::vector<RuleId> parts) { return add({Rule::Kind::kSequence, std::move(parts)}); }
  RuleId choice(std::vector<RuleId> parts) { return add({Rule::Kind::kChoice, std::move(parts)}); }

  bool can_write(std::u32string_view text) const { return accepts(plain_texts_, text); }
  RuleId add(Rule rule);
  int32_t add_lexeme(Lexeme lexeme);
  RuleId add_text(Lexeme lexeme) { return add({.kind = Rule::Kind::kText, .lexeme = add_lexeme(std::move(lexeme))}); }

  // Removes every alternative that cannot be completed, and fails if none is left for `root`.
  Status finish(RuleId root);
  // Fails if the budget is spent.
  Status expect_within_budget() const;

  std::vector<Rule> rules;
  std::vector<Lexeme> lexemes;
  Budget budget;

 private:
  Lexeme keys_of(const Rule& object, const std::function<bool(int32_t)>& keeps);
  bool can_end(const Rule& rule, int32_t height);
  void prune(Rule& rule);

  Automaton plain_texts_, quoted_texts_;
};

}  // namespace dragonet::llm::constraint
