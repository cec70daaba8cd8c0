#include "text/chat/chat.h"

#include <algorithm>

#include "text/chat/access.h"
#include "text/chat/evaluator.h"
#include "text/chat/operators.h"
#include "text/chat/strings.h"

namespace dragonet::llm {
namespace {

using jinja::Context;
using jinja::Kind;
using jinja::TextView;
using jinja::Value;
using jinja::Values;

// `transformers` appends this to a prefilled reply, and cuts the prompt there. Its final space reveals any trimming.
constexpr TextView kReplyTag = U"CONTINUE_FINAL_MESSAGE_TAG ";

bool is_list_of_objects(const Tree& tree) {
  const auto* list = tree.as<Tree::List>();
  return list != nullptr &&
         std::ranges::all_of(*list, [](const Tree& item) { return item.as<Tree::Map>() != nullptr; });
}

const std::string* role_of(const Tree& message) { return message.find_as<std::string>("role"); }

// Templates build special tokens from a role or a setting, as in '<|' + role + '|>'. So a plain word is not marked as
// quoted, which would keep it out of special tokens.
Value word_or_quoted(Context& c, const Tree& tree) {
  const auto is_plain = [](unsigned char own) { return own == '_' || static_cast<unsigned>((own | 0x20) - 'a') < 26; };
  const auto* text = tree.as<std::string>();
  return c.from_tree(tree, text != nullptr && std::ranges::all_of(*text, is_plain) ? 0 : jinja::kQuoted);
}

Value field_of(Context& c, const Value& dict, TextView name) {
  const Value* found = find_in_dict(c, dict, c.text(name));
  return found != nullptr ? *found : Value();
}

Value with_field(Context& c, const Value& dict, const Value& name, const Value& value) {
  Values items(dict.items().begin(), dict.items().end());
  put_in_dict(c, items, name, value);
  return c.sequence(Kind::kDict, std::move(items));
}

// As in `transformers`, null fields are dropped, and reasoning is available under both of its usual names.
Value message_of(Context& c, const Tree& message, bool needs_parts) {
  Values items;
  for (const auto& [key, value] : *message.as<Tree::Map>()) {
    if (value.as<std::monostate>() != nullptr) continue;
    c.push(items, c.from_utf8(key, jinja::kQuoted));
    if (needs_parts && key == "content" && value.as<std::string>() != nullptr) {
      c.push(items, c.from_tree(Tree::List{Tree::Map{{"type", "text"}, {"text", value}}}, jinja::kQuoted));
    } else {
      c.push(items, key == "role" ? word_or_quoted(c, value) : c.from_tree(value, jinja::kQuoted));
    }
  }
  Value dict = c.sequence(Kind::kDict, std::move(items));
  for (const TextView name : {U"reasoning_content", U"thinking", U"reasoning"}) {
    const Value thoughts = field_of(c, dict, name);
    if (thoughts.is(Kind::kUndefined)) continue;
    Values aliased = {c.text(U"thinking"), thoughts};
    for (size_t i = 0; i < dict.items().size(); i += 2) put_in_dict(c, aliased, dict.items()[i], dict.items()[i + 1]);
    put_in_dict(c, aliased, c.text(U"reasoning_content"), thoughts);
    return c.sequence(Kind::kDict, std::move(aliased));
  }
  return dict;
}

// Puts the tag after the last text of the message's content, and returns that text.
Result<Value> tag_reply(Context& c, Value& message) {
  const Value content = field_of(c, message, U"content");
  Values parts(content.items().begin(), content.items().end());
  const auto has_text = [&](const Value& part) {
    return part.is(Kind::kDict) && field_of(c, part, U"text").is(Kind::kText);
  };
  const auto last = std::find_if(parts.rbegin(), parts.rend(), has_text);
  Value begun = content.is(Kind::kList) && last != parts.rend() ? field_of(c, *last, U"text") : content;
  DGN_TRY(c.status());
  DGN_REQUIRE(begun.is(Kind::kText),
              "the last message has no text to continue; end the chat with a user or tool message");
  Value tagged = calculate(c, begun, "+", c.text(kReplyTag));
  if (content.is(Kind::kList)) {
    *last = with_field(c, *last, c.text(U"text"), tagged);
    tagged = c.sequence(Kind::kList, std::move(parts));
  }
  message = with_field(c, message, c.text(U"content"), tagged);
  return begun;
}

Result<TextView> cut_at_tag(Context& c, TextView text, const Value& begun) {
  const size_t tag = find_last_text(c, text, kReplyTag.substr(0, kReplyTag.size() - 1));
  const size_t kept = find_last_text(c, text, stripped(c, begun.text(), {}, true, true));
  DGN_TRY(c.status());
  DGN_REQUIRE(
      tag != TextView::npos && kept != TextView::npos,
      "the chat template changes the last message, so no reply can continue it; end the chat with a user message");
  const bool is_trimmed = !jinja::is_same_text(text.substr(tag, kReplyTag.size()), kReplyTag);
  const TextView before = stripped(c, text.substr(0, tag), {}, false, is_trimmed);
  DGN_TRY(c.status());
  return before;
}

// The caller's variables override the checkpoint's, which name its special tokens.
Value variables_of(Context& c, const Tree& stored, const Chat& chat) {
  Values items = {c.text(U"documents"), Value(Kind::kNone), c.text(U"tools"), c.from_tree(chat.tools, jinja::kQuoted)};
  for (const Tree* source : {&stored, &chat.variables}) {
    if (source->as<Tree::Map>() == nullptr) continue;
    for (const auto& [name, value] : *source->as<Tree::Map>()) {
      if (!c.ok()) break;
      const bool is_stored = source == &stored || stored.find(name) != nullptr;
      put_in_dict(c, items, c.from_utf8(name), is_stored ? c.from_tree(value, 0) : word_or_quoted(c, value));
    }
  }
  return c.sequence(Kind::kDict, std::move(items));
}

}  // namespace

std::string_view text_field(const Tree& message, std::string_view key) {
  const auto* text = message.find_as<std::string>(key);
  return text != nullptr ? *text : std::string_view();
}

bool has_calls(const Tree& message) {
  const auto* calls = message.find_as<Tree::List>("tool_calls");
  return calls != nullptr && !calls->empty();
}

Status validate(const Chat& chat) {
  DGN_REQUIRE(is_list_of_objects(chat.messages) && std::ranges::all_of(*chat.messages.as<Tree::List>(), role_of),
              R"(a chat must be a list of messages such as {"role": "user", "content": "Hello"})");
  DGN_REQUIRE(!chat.messages.as<Tree::List>()->empty(), "the chat is empty; give it a message");
  DGN_REQUIRE(chat.tools.as<std::monostate>() != nullptr || is_list_of_objects(chat.tools),
              R"(tools must be a list of schemas such as {"type": "function", "function": {"name": ...}})");
  DGN_REQUIRE(chat.variables.as<std::monostate>() != nullptr || chat.variables.as<Tree::Map>() != nullptr,
              R"(template must hold variables by name, such as {"enable_thinking": false})");
  for (const char* name : {"messages", "tools"})
    DGN_REQUIRE(chat.variables.find(name) == nullptr, "give ", name,
                " as an argument of their own, and not as a variable in template");
  return {};
}

std::optional<std::string> prefilled_reply(const Chat& chat) {
  const auto* messages = chat.messages.as<Tree::List>();
  if (messages == nullptr || messages->empty() || role_of(messages->back()) == nullptr) return std::nullopt;
  const bool* asked = chat.variables.find_as<bool>("continue_final_message");
  const bool continues = asked != nullptr ? *asked : chat.variables.find("add_generation_prompt") == nullptr;
  const Tree* content = messages->back().find("content");
  if (!continues || *role_of(messages->back()) != "assistant" || content == nullptr) return std::nullopt;
  if (content->as<Tree::List>() == nullptr)
    return content->as<std::string>() != nullptr ? *content->as<std::string>() : "";
  std::string text;
  for (const Tree& part : *content->as<Tree::List>()) {
    if (const auto* part_text = part.find_as<std::string>("text")) text += *part_text;
  }
  return text;
}

Result<ChatTemplate> ChatTemplate::create(TemplateData data) {
  ChatTemplate made;
  DGN_LET(made.root_, jinja::read_syntax(std::exchange(data.code, {})));
  made.data_ = std::move(data);
  return made;
}

Result<Prompt> ChatTemplate::render(const Chat& chat, const std::tm* date, jinja::Budget budget) const {
  DGN_TRY(validate(chat));
  Context c(data_.characters, budget, date);
  Value variables = variables_of(c, data_.variables, chat);
  Values messages;
  for (const Tree& message : *chat.messages.as<Tree::List>())
    c.push(messages, message_of(c, message, data_.needs_parts));
  DGN_TRY(c.status());

  const Value opens = field_of(c, variables, U"add_generation_prompt");
  const Value asked = field_of(c, variables, U"continue_final_message");
  DGN_REQUIRE(asked.kind <= Kind::kBool && !(asked.is_true() && opens.is_true()),
              "continue_final_message must be true or false, and cannot be combined with add_generation_prompt");
  const bool continues = asked.is(Kind::kBool) ? asked.is_true()
                                               : opens.is(Kind::kUndefined) &&
                                                     *role_of(chat.messages.as<Tree::List>()->back()) == "assistant";
  Value begun;
  if (continues) {
    DGN_LET(begun, tag_reply(c, messages.back()));
  }
  if (opens.is(Kind::kUndefined))
    variables = with_field(c, variables, c.text(U"add_generation_prompt"), Value::of_bool(!continues));
  variables = with_field(c, variables, c.text(U"messages"), c.sequence(Kind::kList, std::move(messages)));

  const jinja::Text whole = evaluate(c, root_, variables);
  if (!c.ok()) return c.status().error().within("the chat template cannot take this chat");
  DGN_LET(const TextView text, continues ? cut_at_tag(c, whole, begun) : TextView(whole));
  DGN_TRY(expect_at_most(kMaxTextBytes, std::ssize(text), "characters in the chat"));
  Prompt prompt{std::u32string(text), std::vector<bool>(text.size())};
  for (size_t i = 0; i < text.size(); ++i) {
    prompt.text[i] = jinja::bare(text[i]);
    prompt.is_quoted[i] = prompt.text[i] != text[i];
  }
  return prompt;
}

}  // namespace dragonet::llm
