#include "text/grammar/grammar.h"

#include <algorithm>

#include "base/limits.h"
#include "text/grammar/regex.h"
#include "text/unicode.h"

namespace dragonet::llm::constraint {

Grammar::Grammar(const CharacterSet& alphabet) {
  plain_texts_ = run_of(alphabet, 0, budget);
  quoted_texts_ = run_of(unite(alphabet, {{0, 0x1f}}), 0, budget);
}

Result<RuleId> Grammar::literal(std::string_view text) {
  DGN_LET(const std::u32string characters, from_utf8(text));
  return add_text({one_of({&characters, 1}, budget)});
}

Result<RuleId> Grammar::regex(std::string_view pattern) {
  DGN_LET(Automaton automaton, compile_regex(pattern, Matching::kWhole, budget));
  return add_text({std::move(automaton)});
}

RuleId Grammar::add(Rule rule) {
  budget.spend(40 + rule.parts.size());
  rules.push_back(std::move(rule));
  return static_cast<RuleId>(rules.size() - 1);
}

int32_t Grammar::add_lexeme(Lexeme lexeme) {
  lexeme.automaton = intersect(lexeme.automaton, lexeme.is_quoted ? quoted_texts_ : plain_texts_, budget);
  lexemes.push_back(std::move(lexeme));
  return static_cast<int32_t>(lexemes.size() - 1);
}

Status Grammar::expect_within_budget() const {
  DGN_REQUIRE(!budget.is_spent(),
              "it is too complex, as its automata exceed the size limit; use fewer or simpler patterns, or "
              "smaller repeat counts, minLength and multipleOf");
  return {};
}

Lexeme Grammar::keys_of(const Rule& object, const std::function<bool(int32_t)>& keeps) {
  const Lexeme& all = lexemes[object.lexeme];
  return {keep_labels(all.automaton, keeps, budget), true, all.most_length};
}

// Returns whether the rule has a text that needs only rules below `height`.
bool Grammar::can_end(const Rule& rule, int32_t height) {
  const auto is_lower = [&](RuleId part) { return rules[part].height < height; };
  const auto first_are_lower = [&](int64_t count) {
    return std::ranges::all_of(std::span(rule.parts).first(std::min(count, std::ssize(rule.parts))), is_lower);
  };
  const auto has = [&](const Lexeme& lexeme, int32_t count) {
    return has_texts(lexeme.automaton, lexeme.most_length, count, budget);
  };
  switch (rule.kind) {
    case Rule::Kind::kChoice: return std::ranges::any_of(rule.parts, is_lower);
    case Rule::Kind::kSequence: return first_are_lower(kUnlimited);
    case Rule::Kind::kToken: return true;
    case Rule::Kind::kText: return lexemes[rule.lexeme].is_possible();
    case Rule::Kind::kArray:
      return rule.least <= rule.most && first_are_lower(rule.least) &&
             (rule.lexeme == kNone || has(lexemes[rule.lexeme], rule.least));
    case Rule::Kind::kObject:
      return std::max(rule.least, rule.required) <= rule.most && first_are_lower(rule.required) &&
             has(keys_of(rule, [&](int32_t label) { return label < rule.required; }), rule.required) &&
             (rule.least <= rule.required ||
              has(keys_of(rule, [&](int32_t label) { return is_lower(rule.parts[label]); }), rule.least));
  }
  return false;
}

void Grammar::prune(Rule& rule) {
  const auto is_endless = [&](RuleId part) { return rules[part].height == kUnlimited; };
  if (rule.kind == Rule::Kind::kChoice) std::erase_if(rule.parts, is_endless);
  if (rule.kind == Rule::Kind::kArray) {
    const auto endless = std::ranges::find_if(rule.parts, is_endless);
    if (endless != rule.parts.end()) rule.most = std::min<int32_t>(rule.most, endless - rule.parts.begin());
  }
  if (rule.kind != Rule::Kind::kObject) return;
  const auto add_keys = [&](int64_t labels, int32_t height) {
    lexemes.push_back(
        keys_of(rule, [&](int32_t label) { return label < labels && rules[rule.parts[label]].height < height; }));
    return static_cast<int32_t>(lexemes.size() - 1);
  };
  if (rule.required > 0) {
    rule.required_keys = add_keys(rule.required, kUnlimited);
    rule.declared_keys = rule.declared > rule.required ? add_keys(rule.declared, kUnlimited) : rule.required_keys;
  }
  if (rule.least > rule.required) rule.lower_keys = add_keys(kUnlimited, rule.height);
  lexemes[rule.lexeme] = keys_of(rule, [&](int32_t label) { return !is_endless(rule.parts[label]); });
}

Status Grammar::finish(RuleId root) {
  bool has_grown = true;
  for (int32_t height = 0; std::exchange(has_grown, false); ++height) {
    for (Rule& rule : rules) {
      if (!budget.spend(1 + rule.parts.size() / 8)) return expect_within_budget();
      if (rule.height != kUnlimited || !can_end(rule, height)) continue;
      rule.height = height;
      has_grown = true;
    }
  }
  for (Rule& rule : rules) {
    if (rule.height != kUnlimited) prune(rule);
  }
  DGN_TRY(expect_within_budget());
  DGN_REQUIRE(rules[root].height != kUnlimited,
              "no reply can satisfy it: its parts contradict each other, it recurses without end, or it needs "
              "characters that the model cannot write");
  // A value takes two rules, a choice and its container.
  return expect_at_most(kMaxConstraintDepth, rules[root].height / 2, "levels that every reply must have");
}

}  // namespace dragonet::llm::constraint
