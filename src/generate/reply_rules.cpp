#include "generate/reply_rules.h"

#include "base/json.h"
#include "generate/dropped_input.h"
#include "text/reply/call_grammar.h"

namespace dragonet::llm {
namespace {

using constraint::Constraint;
using constraint::Constraints;

bool ends_in_thought(const ModelText& text, std::span<const Token> prompt) {
  // This many tokens cover a marker even if it is tokenized a byte at a time.
  constexpr size_t kLastTokens = 24;
  const Result<std::string> end = text.tokenizer().decode(prompt.last(std::min(prompt.size(), kLastTokens)));
  return end.ok() && without_space_around(*end).ends_with(text.format().thought_open);
}

// Text that a regex matches is all answer, unless the regex itself contains the marker that ends reasoning.
bool may_close_thought(const Tree& regex, std::string_view marker) {
  if (regex.as<std::string>() == nullptr) return true;
  std::string plain = *regex.as<std::string>();
  std::erase(plain, '\\');
  return plain.find(marker) != std::string::npos;
}

// Some templates also take tools as a variable, such as `xml_tools`.
bool has_tools(const Chat& chat) {
  const auto* variables = chat.variables.as<Tree::Map>();
  const auto names_tools = [](const Tree::Entry& own) { return own.key.ends_with("_tools"); };
  return chat.tools.as<Tree::List>() != nullptr ||
         (variables != nullptr && std::ranges::any_of(*variables, names_tools));
}

Result<std::shared_ptr<Constraint>> answer_constraint(Constraints& constraints, const Settings& settings) {
  const bool has_schema = settings.json_schema.as<std::monostate>() == nullptr;
  DGN_REQUIRE(!has_schema || settings.regex.as<std::monostate>() != nullptr, "give json_schema or regex, not both");
  const auto* text = (has_schema ? settings.json_schema : settings.regex).as<std::string>();
  DGN_REQUIRE(has_schema || text != nullptr, "regex must be a string");
  if (!has_schema) return constraints.regex(*text);
  return constraints.json_schema(text != nullptr ? *text : to_json(settings.json_schema));
}

Result<std::shared_ptr<Constraint>> call_constraint(Constraints& constraints, const ReplyFormat& format,
                                                    const std::vector<Tool>& tools, bool is_thinking) {
  std::string key = is_thinking ? "thinking" : "";
  for (const Tool& tool : tools) key += to_json(tool.name) + to_json(tool.parameters);
  const auto build = [&](constraint::Grammar& grammar) { return add_tool_call(grammar, format, tools, is_thinking); };
  Result<std::shared_ptr<Constraint>> made = constraints.custom(key, build);
  return made.ok() ? std::move(made) : made.error().within("tool_choice");
}

}  // namespace

Result<ReplyRules> RuleMaker::make(const ModelText& text, int64_t vocabulary, const FittedChat& given,
                                   const Settings& settings) {
  const Tokenizer& tokenizer = text.tokenizer();
  const Token last = given.prompt.back();
  std::vector<Tool> tools = tools_in(given.chat.tools);
  DGN_LET(const ToolChoice choice, tool_choice_from(settings.tool_choice, tools));
  DGN_TRY(expect_messages_in_prompt(text, given.chat));
  if (!choice.forbids_calls) DGN_TRY(expect_tools_in_prompt(text, given.chat));
  const std::optional<std::string> continued = prefilled_reply(given.chat);
  const std::string begun = continued.value_or("");
  // A reply that follows a JSON schema is all answer, even if it looks like reasoning or a tool call.
  const bool is_answer = settings.json_schema.as<std::monostate>() == nullptr;
  const bool is_thinking = !is_answer && begun.empty() && ends_in_thought(text, given.prompt) &&
                           may_close_thought(settings.regex, text.format().thought_close);

  ReplyRules rules;
  // A new text begins after a special token, and the tokenizer adds a space at the start of a text.
  rules.drops_space = tokenizer.adds_space() && last >= 0 && tokenizer.reply_bytes(last).empty();
  rules.finds_calls = has_tools(given.chat) && !choice.forbids_calls && !is_answer;
  ReplyFormat format = text.format();
  if (choice.forbids_calls) {
    const Result<Tokens> open = tokenizer.encode(format.call_open, false);
    if (open.ok() && !open->empty() && tokenizer.piece(open->back()) == format.call_open && open->back() < vocabulary)
      rules.forbidden = open->back();
  }
  if (!rules.finds_calls) format = {.thought_open = format.thought_open, .thought_close = format.thought_close};
  rules.reader = ReplyReader(format, std::move(tools), is_thinking);
  if (continued) rules.reader.resume(given.chat.messages.as<Tree::List>()->back(), begun);

  const bool must_call = !choice.required.empty();
  if (!must_call && !settings.is_constrained()) {
    // Only free text is cleaned up, because a removed space could break a constraint or change a call's arguments.
    if (text.data().cleans_up_spaces && !rules.finds_calls) rules.space_cleaner.emplace();
    return rules;
  }
  DGN_REQUIRE(settings.stop.empty(), "a stop string could cut a constrained reply short; leave out stop");
  DGN_REQUIRE(!must_call || !settings.is_constrained(),
              "tool_choice asks for a call, so leave out json_schema and regex");
  DGN_REQUIRE(!must_call || begun.empty(),
              "tool_choice asks for a call, so the reply cannot be prefilled; remove the last assistant message");
  std::optional<Constraints>& kept = must_call ? of_calls_ : of_answers_;
  if (!kept) kept.emplace(tokenizer, vocabulary, text.data().stop_tokens, must_call ? text.markers(true) : Tokens());
  DGN_LET(auto made, must_call ? call_constraint(*kept, format, choice.required, is_thinking)
                               : answer_constraint(*kept, settings));
  rules.matcher.emplace(std::move(made), rules.drops_space);
  return rules;
}

}  // namespace dragonet::llm
