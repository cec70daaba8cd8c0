#include "text/grammar/json_schema.h"

#include <algorithm>
#include <deque>

#include "base/limits.h"
#include "text/grammar/schema_scalars.h"
#include "text/unicode.h"

namespace dragonet::llm::constraint {
namespace {

// Limits patternProperties, because each subset of the patterns that a key may match takes a label.
constexpr int64_t kMostKeyPatterns = 12;

class SchemaCompiler {
 public:
  SchemaCompiler(Grammar& grammar, const Tree& root)
      : grammar_(grammar), budget_(grammar.budget), brancher_(root, budget_), scalars_(brancher_, budget_) {}

  // Rules are filled in from a queue, so that they can refer to each other in a cycle.
  Result<RuleId> compile(const Tree& root) {
    const RuleId start = rule_for({&root});
    for (; !queue_.empty() && !budget_.is_spent(); queue_.pop_front()) {
      const auto [schemas, rule] = queue_.front();
      DGN_LET(const Branches branches, brancher_.branches(schemas));
      std::vector<RuleId> parts;
      for (const Branch& branch : branches) {
        const auto [known, is_new] = branch_rules_.try_emplace(branch.terms);
        if (is_new) DGN_TRY(add_branch(branch, known->second));
        parts.insert(parts.end(), known->second.begin(), known->second.end());
        budget_.spend(known->second.size());
      }
      DGN_TRY(expect_at_most(kMaxAlternatives, std::ssize(parts), "alternatives for one value"));
      grammar_.rules[rule].parts = std::move(parts);
    }
    return start;
  }

 private:
  // One entry of a term's patternProperties.
  struct KeyPattern {
    const Tree *term, *schema;
    const Automaton *sure, *possible;
  };

  RuleId rule_for(const Schemas& schemas) {
    budget_.spend(10 + schemas.size());
    const auto [entry, is_new] = rules_.try_emplace(schemas);
    if (is_new) queue_.emplace_back(schemas, entry->second = grammar_.choice({}));
    return entry->second;
  }

  Status add_branch(const Branch& branch, std::vector<RuleId>& parts) {
    if (!budget_.spend(10 * branch.cost())) return {};
    const std::optional<Constants> constants = brancher_.constants(branch);
    DGN_LET(Lexeme strings, scalars_.strings(branch, constants));
    DGN_LET(Lexeme bare, scalars_.bare_values(branch, constants, false));
    for (Lexeme* lexeme : {&strings, &bare}) {
      if (lexeme->is_possible()) parts.push_back(grammar_.add_text(std::move(*lexeme)));
    }
    if (!constants) return add_containers(branch, branch.types(), parts);
    for (const auto& [text, value] : *constants) {
      const uint32_t type = type_of(*value) & branch.types() & (kArray | kObject);
      if (type == 0 || !budget_.spend(10 * branch.cost())) continue;
      Branch shaped = branch;
      shaped.terms.push_back(brancher_.shape_of(*value));
      DGN_TRY(add_containers(shaped, type, parts));
    }
    return {};
  }

  Status add_containers(const Branch& branch, uint32_t types, std::vector<RuleId>& parts) {
    for (const JsonType type : {kArray, kObject}) {
      if ((types & type) == 0) continue;
      DGN_LET(Rule rule, type == kArray ? array(branch) : object(branch));
      parts.push_back(grammar_.add(std::move(rule)));
    }
    return {};
  }

  Result<Rule> array(const Branch& branch) {
    Rule rule = {.kind = Rule::Kind::kArray, .least = branch.least("minItems"), .most = branch.most("maxItems")};
    size_t prefix = 0;
    for (const Tree* items : branch.all("prefixItems")) prefix = std::max(prefix, items->as<Tree::List>()->size());
    for (const Tree* unique : branch.all("uniqueItems")) {
      if (*unique->as<bool>() && rule.most > 1) return with_unique_items(std::move(rule), branch, *unique, prefix);
    }
    for (size_t i = 0; i <= prefix && budget_.spend(branch.cost()); ++i) {
      Schemas schemas;
      for (const Tree* term : branch.terms) {
        const Tree* first = term->find("prefixItems");
        const bool is_in_prefix = first != nullptr && i < first->as<Tree::List>()->size();
        const Tree* schema = is_in_prefix ? &(*first->as<Tree::List>())[i] : term->find("items");
        if (schema != nullptr) schemas.push_back(schema);
      }
      rule.parts.push_back(rule_for(schemas));
    }
    return rule;
  }

  // The parser compares items by their text, so all items must come from one lexeme in which each value has only one
  // text.
  Result<Rule> with_unique_items(Rule rule, const Branch& branch, const Tree& keyword, size_t prefix) {
    DGN_LET(const Branches items, brancher_.branches(branch.all("items")));
    uint32_t types = 0;
    bool has_real_range = false;
    for (const Branch& item : items) {
      const std::optional<Constants> constants = brancher_.constants(item);
      for (const auto& [text, value] : constants.value_or(Constants())) types |= type_of(*value) & item.types();
      if (!constants) types |= item.types();
      has_real_range = has_real_range || (!constants && (item.types() & kReal) != 0);
    }
    if (prefix > 0 || has_real_range || (types != kString && types >= kString)) {
      return brancher_.at(keyword, cannot_enforce("'uniqueItems' of these items",
                                                  "it works with no prefixItems, for strings or for integers"));
    }
    Lexeme lexeme;
    if (types == kString) {
      DGN_LET(lexeme, scalars_.strings(items));
    }
    for (size_t i = 0; i < items.size() && types != kString; ++i) {
      DGN_LET(const Lexeme more, scalars_.bare_values(items[i], brancher_.constants(items[i]), true));
      lexeme.automaton = unite(lexeme.automaton, more.automaton, budget_);
    }
    rule.parts = {grammar_.add_text(std::move(lexeme))};
    rule.lexeme = grammar_.rules[rule.parts[0]].lexeme;
    return rule;
  }

  Result<std::vector<KeyPattern>> key_patterns(const Branch& branch) {
    std::vector<KeyPattern> patterns;
    for (const Tree* term : branch.terms) {
      const Tree* entries = term->find("patternProperties");
      if (entries == nullptr) continue;
      for (const auto& [text, schema] : *entries->as<Tree::Map>()) {
        DGN_LET(const Automaton* sure, scalars_.pattern(text, Matching::kAnywhere, schema));
        DGN_LET(const Automaton* possible, scalars_.pattern(text, Matching::kPossiblyAnywhere, schema));
        patterns.push_back({term, &schema, sure, possible});
        DGN_TRY(expect_at_most(kMostKeyPatterns, std::ssize(patterns), "patternProperties for one object"));
      }
    }
    return patterns;
  }

  // Returns the rule for the value of a key. `sure` and `possible` have a bit for each pattern that the key matches.
  RuleId value_of(const Branch& branch, const std::string* name, std::span<const KeyPattern> patterns, uint32_t sure,
                  uint32_t possible) {
    Schemas schemas;
    for (const Tree* term : branch.terms) {
      if (!budget_.spend(patterns.size() + term->as<Tree::Map>()->size())) break;
      const Schemas own = name != nullptr ? Branch{{term}}.property(*name, budget_) : Schemas();
      schemas.insert(schemas.end(), own.begin(), own.end());
      bool is_additional = own.empty();
      for (size_t i = 0; i < patterns.size(); ++i) {
        if (patterns[i].term != term) continue;
        if ((possible >> i & 1U) != 0) schemas.push_back(patterns[i].schema);
        if ((sure >> i & 1U) != 0) is_additional = false;
      }
      const Tree* additional = term->find("additionalProperties");
      if (is_additional && additional != nullptr) schemas.push_back(additional);
    }
    return rule_for(schemas);
  }

  // Adds the keys that the branch names to `rule`, and returns their automaton.
  Result<Automaton> add_declared_keys(const Branch& branch, std::span<const KeyPattern> patterns, Rule& rule) {
    std::set<std::string_view> known;
    std::vector<std::u32string> names;
    const auto declare = [&](const std::string& name) -> Status {
      if (!budget_.spend(10 + name.size()) || !known.insert(name).second) return {};
      DGN_LET(names.emplace_back(), from_utf8(name));
      uint32_t sure = 0;
      uint32_t possible = 0;
      for (size_t i = 0; i < patterns.size(); ++i) {
        if (accepts(*patterns[i].sure, names.back())) sure |= 1U << i;
        if (accepts(*patterns[i].possible, names.back())) possible |= 1U << i;
      }
      rule.parts.push_back(value_of(branch, &name, patterns, sure, possible));
      return {};
    };
    for (const Tree* required : branch.all("required")) {
      for (const Tree& name : *required->as<Tree::List>()) DGN_TRY(declare(*name.as<std::string>()));
    }
    rule.required = static_cast<int32_t>(names.size());
    for (const Tree* properties : branch.all("properties")) {
      for (const Tree::Entry& property : *properties->as<Tree::Map>()) DGN_TRY(declare(property.key));
    }
    rule.declared = static_cast<int32_t>(names.size());
    return one_of(names, budget_);
  }

  // Returns all keys, except those for which a pattern's match is uncertain. A label has a bit for each pattern that
  // matches.
  Automaton undeclared_keys(std::span<const KeyPattern> patterns) {
    Automaton keys = any_text(budget_);
    for (size_t i = 0; i < patterns.size(); ++i) {
      const auto mark = [&](int32_t label, int32_t match) { return label >= 0 && match >= 0 ? label | 1 << i : label; };
      keys = combine(keys, *patterns[i].sure, mark, budget_);
      keys = subtract(keys, subtract(*patterns[i].possible, *patterns[i].sure, budget_), budget_);
    }
    return keys;
  }

  Result<Rule> object(const Branch& branch) {
    Rule rule = {
        .kind = Rule::Kind::kObject, .least = branch.least("minProperties"), .most = branch.most("maxProperties")};
    DGN_LET(const std::vector<KeyPattern> patterns, key_patterns(branch));
    DGN_LET(const Automaton declared, add_declared_keys(branch, patterns, rule));
    // JSON Schema allows unlisted keys by default, but nobody wants a model to invent them, so such an object is
    // closed.
    const bool lists_keys = !patterns.empty() || (!branch.all("properties").empty() && rule.least <= rule.declared);
    const bool is_closed = lists_keys && branch.all("additionalProperties").empty();
    std::map<int32_t, int32_t> labels;
    const auto label_of = [&](int32_t name, int32_t matches) {
      if (name >= 0 || matches < 0 || (matches == 0 && is_closed)) return name;
      const auto [entry, is_new] = labels.try_emplace(matches, static_cast<int32_t>(rule.parts.size()));
      if (is_new) rule.parts.push_back(value_of(branch, nullptr, patterns, matches, matches));
      return entry->second;
    };
    Lexeme keys = {combine(declared, undeclared_keys(patterns), label_of, budget_), true};
    if (const Schemas schemas = branch.all("propertyNames"); !schemas.empty()) {
      DGN_LET(const Branches branches, brancher_.branches(schemas));
      DGN_LET(const Lexeme names, scalars_.strings(branches));
      keys = {intersect(keys.automaton, names.automaton, budget_), true, names.most_length};
    }
    rule.lexeme = grammar_.add_lexeme(std::move(keys));
    return rule;
  }

  Grammar& grammar_;
  Budget& budget_;
  Brancher brancher_;
  Scalars scalars_;
  std::map<Schemas, RuleId> rules_;
  std::map<Schemas, std::vector<RuleId>> branch_rules_;
  std::deque<std::pair<Schemas, RuleId>> queue_;
};

}  // namespace

Result<RuleId> add_json_schema(Grammar& grammar, const Tree& schema) {
  DGN_REQUIRE(grammar.can_write(U"{}[],:\"\\0123456789abcdefu"),
              "the model's vocabulary lacks a token for some of JSON's punctuation, digits or escapes");
  Result<RuleId> rule = SchemaCompiler(grammar, schema).compile(schema);
  // A spent budget leaves empty results, which may have caused any other error, so it is reported first.
  DGN_TRY(grammar.expect_within_budget());
  return rule;
}

}  // namespace dragonet::llm::constraint
