#include "text/reply/call_grammar.h"

#include <map>

#include "base/json.h"
#include "base/limits.h"
#include "text/grammar/json_schema.h"
#include "text/grammar/regex.h"
#include "text/grammar/schema_keywords.h"
#include "text/unicode.h"

namespace dragonet::llm {
namespace constraint {
namespace {

constexpr std::string_view kParameterEnd = "\n</parameter>\n";
// Each counted item of an array takes rules of its own, and each level takes stack.
constexpr int32_t kMostCountedItems = 16, kMostRewrittenLevels = 16;

// Accepts the texts of `first`, each followed by `suffix`, which is ASCII of under 32 characters. A state's name is 1 +
// the state of `first`, and then a bit for each prefix length of `suffix` that may have been read.
Automaton followed_by(const Automaton& first, std::string_view suffix, Budget& budget) {
  if (first.empty()) return {};
  const auto name_of = [&](int32_t state, uint32_t lengths) {
    return StateName{static_cast<char32_t>(state + 1), lengths | (state >= 0 && first[state].accepts() ? 1U : 0U)};
  };
  const auto visit = [&](const StateName& name, const Link& link) {
    const int32_t state = static_cast<int32_t>(name[0]) - 1;
    for (char32_t character = 0; character < 0x80; ++character) {
      uint32_t lengths = 0;
      for (size_t i = 0; i < suffix.size(); ++i)
        lengths |= static_cast<char32_t>(suffix[i]) == character ? (name[1] >> i & 1U) << (i + 1) : 0;
      const int32_t next = state >= 0 ? first[state].next(character) : -1;
      if (next >= 0 || lengths != 0) link({character, character}, name_of(next, lengths));
    }
    for (const Edge& edge : state >= 0 ? first[state].edges_from(0x80) : std::span<const Edge>())
      link({std::max(edge.first, U'\x80'), edge.last}, name_of(edge.target, 0));
    return (name[1] >> suffix.size() & 1U) != 0 ? 0 : -1;
  };
  return explore(name_of(0, 0), visit, budget);
}

bool is_bare_word(std::string_view name) { return !name.empty() && name.find_first_of(kWordEnds) == std::string::npos; }

// Returns a regex of the strings that could not be parsed back from XML: those that contain its closing tag, and those
// that look like a value of another of `types`.
std::string misread_in_xml(uint32_t types) {
  std::string others = "</parameter>";
  if ((types & kNull) != 0) others += "|null|None";
  if ((types & kBoolean) != 0) others += "|true|True|false|False";
  if ((types & (kInteger | kReal)) != 0) others += "|-?[0-9][-+.0-9eE]*";
  if ((types & kArray) != 0) others += R"(|[\[(].*)";
  if ((types & kObject) != 0) others += R"(|\{.*)";
  return cat(R"((?s).*</parameter>.*|[ \t\r\n]*()", others, R"()[ \t\r\n]*)");
}

// Rewrites the rules of a JSON schema in the syntax of a tool call. A part that this syntax cannot constrain to its
// schema stays JSON, which the call parser accepts anywhere.
class CallRules {
 public:
  CallRules(Grammar& grammar, const ReplyFormat& format, const Tool& tool)
      : grammar_(grammar), format_(format), tool_(tool) {}

  // Returns the rule of the tool's name and its arguments.
  Result<RuleId> named_arguments() {
    using enum CallSyntax;
    const CallSyntax syntax = format_.syntax;
    const bool is_json = syntax == kJson || syntax == kBareJson;
    DGN_REQUIRE(is_json || is_bare_word(tool_.name), "this model cannot write its name; use letters, digits and _");
    DGN_TRY(expect_at_most(kMaxSchemaBytes, std::ssize(to_json(tool_.parameters)), "bytes"));
    DGN_LET(const RuleId root, add_json_schema(grammar_, tool_.parameters));
    std::vector<RuleId> objects;
    for (const RuleId part : std::vector(grammar_.rules[root].parts)) {
      if (grammar_.rules[part].kind != Rule::Kind::kObject) continue;
      objects.push_back(is_json ? part : syntax == kGemma ? gemma_object(part, 0) : members(part, 0));
      DGN_REQUIRE(objects.back() != constraint::kNone,
                  "this model's calls cannot be constrained to minProperties or maxProperties, to over ",
                  kMaxAlternatives, " arguments, or to an argument's name with spaces or punctuation");
    }
    DGN_REQUIRE(!objects.empty(), "its parameters must be the schema of an object");
    const std::string head =
        is_json ? cat(to_json(tool_.name), syntax == kJson ? R"(, "arguments": )" : R"(, "parameters": )")
                : cat(tool_.name, syntax == kXml      ? ">\n"
                                  : syntax == kPython ? "("
                                                      : "");
    DGN_LET(const RuleId start, grammar_.literal(head));
    return grammar_.sequence({start, grammar_.choice(std::move(objects))});
  }

 private:
  // `own` is valid UTF-8.
  RuleId text(std::string_view own) { return own.empty() ? grammar_.sequence({}) : *grammar_.literal(own); }

  // Returns the rule of a string with no quotes or escapes. Its terminator is in the same lexeme, because masks are
  // slow for a lexeme that may end anywhere.
  RuleId raw_text(const Lexeme& strings, std::string_view excluded, std::string_view end) {
    Budget& budget = grammar_.budget;
    const Result<Automaton> misread = compile_regex(excluded, Matching::kWhole, budget);
    if (!misread.ok()) return grammar_.choice({});
    const int32_t most = std::min(kUnlimited, strings.most_length + static_cast<int32_t>(end.size()));
    return grammar_.add_text({followed_by(subtract(strings.automaton, *misread, budget), end, budget), false, most});
  }

  // Returns the rule of an argument's value in Python syntax, or in XML with its closing tag.
  RuleId argument(RuleId json, const std::string& name) {
    const bool is_xml = format_.syntax == CallSyntax::kXml;
    std::vector<RuleId> texts;
    std::vector<RuleId> others;
    for (const RuleId part : std::vector(grammar_.rules[json].parts)) {
      const bool is_text = grammar_.rules[part].kind == Rule::Kind::kText;
      const Lexeme lexeme = is_text ? grammar_.lexemes[grammar_.rules[part].lexeme] : Lexeme();
      if (lexeme.is_quoted && is_xml) {
        texts.push_back(raw_text(lexeme, misread_in_xml(argument_types(tool_.parameters, name)), kParameterEnd));
        continue;
      }
      others.push_back(part);
      if (!is_text || lexeme.is_quoted) continue;
      if (accepts(lexeme.automaton, U"true")) others.push_back(text("True"));
      if (accepts(lexeme.automaton, U"false")) others.push_back(text("False"));
      if (accepts(lexeme.automaton, U"null")) others.push_back(text("None"));
    }
    texts.push_back(grammar_.sequence({grammar_.choice(std::move(others)), text(is_xml ? kParameterEnd : "")}));
    return grammar_.choice(std::move(texts));
  }

  // Returns the declared key with this label, or an empty text if the schema forbids it.
  std::string key_of(const Rule& object, int32_t label) {
    const Lexeme& keys = grammar_.lexemes[object.lexeme];
    const Automaton one = keep_labels(keys.automaton, [&](int32_t own) { return own == label; }, grammar_.budget);
    std::u32string key;
    for (int32_t state = 0; !one.empty() && !one[state].accepts(); state = one[state].edges[0].target)
      key += one[state].edges[0].first;
    return std::ssize(key) <= keys.most_length ? to_utf8(key) : "";
  }

  // Returns the rule of the required properties, followed by any of the other declared properties, in order. Returns
  // kNone if that form cannot satisfy the schema.
  RuleId members(RuleId id, int depth) {
    const Rule object = grammar_.rules[id];
    if (object.least > object.required || object.most < object.declared || object.declared > kMaxAlternatives)
      return kNone;
    const CallSyntax syntax = format_.syntax;
    std::vector<RuleId> entries;
    for (int32_t label = 0; label < object.declared; ++label) {
      const std::string key = key_of(object, label);
      if (!is_bare_word(key)) return kNone;
      const RuleId json = object.parts[label];
      const RuleId value = syntax == CallSyntax::kGemma ? gemma_value(json, depth + 1) : argument(json, key);
      const std::string head = syntax == CallSyntax::kXml ? cat("<parameter=", key, ">\n")
                                                          : cat(key, syntax == CallSyntax::kPython ? "=" : ":");
      entries.push_back(grammar_.sequence({text(head), value}));
    }
    const RuleId comma = text(syntax == CallSyntax::kXml ? "" : syntax == CallSyntax::kPython ? ", " : ",");
    std::vector<RuleId> firsts = {text("")};
    std::vector<RuleId> laters = firsts;
    for (int32_t label = object.declared - 1; label >= object.required; --label) {
      firsts.push_back(grammar_.sequence({entries[label], grammar_.choice(laters)}));
      laters.push_back(grammar_.sequence({comma, firsts.back()}));
    }
    std::vector<RuleId> all;
    for (int32_t label = 0; label < object.required; ++label) {
      if (label > 0) all.push_back(comma);
      all.push_back(entries[label]);
    }
    all.push_back(grammar_.choice(object.required > 0 ? laters : firsts));
    return grammar_.sequence(std::move(all));
  }

  RuleId gemma_object(RuleId id, int depth) {
    const RuleId inner = grammar_.rules[id].declared > 0 ? members(id, depth) : kNone;
    return inner != kNone ? grammar_.sequence({text("{"), inner, text("}")}) : id;
  }

  RuleId gemma_array(RuleId id, int depth) {
    const Rule array = grammar_.rules[id];
    const int32_t counted = array.most != kUnlimited ? array.most : std::max(array.least, 1);
    if (array.parts.size() != 1 || array.lexeme != kNone || counted > kMostCountedItems || array.least > counted)
      return id;
    const RuleId item = gemma_value(array.parts[0], depth + 1);
    const RuleId comma = text(",");
    const RuleId close = text("]");
    RuleId rest = grammar_.choice({close});
    if (array.most == kUnlimited) {
      const RuleId again = grammar_.sequence({comma, item, rest});
      grammar_.rules[rest].parts.push_back(again);
    }
    for (int32_t written = counted - 1; written >= 0; --written) {
      const RuleId more = written > 0 ? grammar_.sequence({comma, item, rest}) : grammar_.sequence({item, rest});
      rest = written >= array.least ? grammar_.choice({close, more}) : more;
    }
    return grammar_.sequence({text("["), rest});
  }

  RuleId gemma_value(RuleId json, int depth) {
    if (depth > kMostRewrittenLevels || grammar_.budget.is_spent()) return json;
    // A recursive value stays JSON from its second level on, because the parser bounds the depth only of JSON.
    if (const auto [known, is_new] = gemma_values_.try_emplace(json, json); !is_new) return known->second;
    std::string quoted = "(?s).*";
    for (const char letter : format_.quote) quoted += {'[', letter, ']'};
    std::vector<RuleId> parts = grammar_.rules[json].parts;
    for (RuleId& part : parts) {
      const Rule rule = grammar_.rules[part];
      if (rule.kind == Rule::Kind::kObject) part = gemma_object(part, depth);
      if (rule.kind == Rule::Kind::kArray) part = gemma_array(part, depth);
      if (rule.kind != Rule::Kind::kText || !grammar_.lexemes[rule.lexeme].is_quoted) continue;
      const RuleId inner = raw_text(Lexeme(grammar_.lexemes[rule.lexeme]), quoted + ".*", format_.quote);
      part = grammar_.sequence({text(format_.quote), inner});
    }
    return gemma_values_[json] = grammar_.choice(std::move(parts));
  }

  Grammar& grammar_;
  const ReplyFormat& format_;
  const Tool& tool_;
  std::map<RuleId, RuleId> gemma_values_;
};

}  // namespace
}  // namespace constraint

Result<constraint::RuleId> add_tool_call(constraint::Grammar& grammar, const ReplyFormat& format,
                                         const std::vector<Tool>& tools, bool is_thinking) {
  DGN_REQUIRE(format.syntax != CallSyntax::kNone,
              "the chat template has no format of tool calls that Dragonet knows; ask for the call with json_schema");
  DGN_TRY(expect_at_most(kMaxAlternatives, std::ssize(tools), "tools to choose from"));
  std::vector<constraint::RuleId> calls;
  for (const Tool& tool : tools) {
    const Result<constraint::RuleId> call = constraint::CallRules(grammar, format, tool).named_arguments();
    DGN_TRY(grammar.expect_within_budget());
    if (!call.ok()) return call.error().within(cat("the tool '", tool.name, "'"));
    calls.push_back(*call);
  }
  const std::string closing = is_thinking ? cat("\n", format.thought_close, "\n\n") : "";
  DGN_LET(const constraint::RuleId head, grammar.literal(cat(closing, format.call_open, format.before_name)));
  DGN_LET(const constraint::RuleId tail, grammar.literal(cat(format.after_arguments, format.call_close)));
  return grammar.sequence({head, grammar.choice(std::move(calls)), tail});
}

}  // namespace dragonet::llm
