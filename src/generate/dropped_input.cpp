#include "generate/dropped_input.h"

#include <charconv>
#include <functional>
#include <set>

#include "text/reply/tools.h"
#include "text/unicode.h"

namespace dragonet::llm {
namespace {

// A tag stands in for one text or number of a message. It is a number, which no change of case or escaping alters.
constexpr int64_t kFirstTag = 730'491'826'000'000'000;
constexpr std::string_view kTagStart = "730491826";
constexpr size_t kTagDigits = 18;

// Returns the tag for the next text or number, or nothing to keep its value.
using NextTag = std::function<std::optional<int64_t>()>;

bool has_calls(const Tree& message) {
  const auto* calls = message.find_as<Tree::List>("tool_calls");
  return calls != nullptr && !calls->empty();
}

// Returns `value` with tags in place of its texts and numbers. Of a typed part, only the "text" is content.
Tree tagged(const Tree& value, const NextTag& next_tag, bool is_in_list = false) {
  if (const auto* list = value.as<Tree::List>()) {
    Tree::List items;
    for (const Tree& item : *list) items.push_back(tagged(item, next_tag, true));
    return items;
  }
  if (const auto* map = value.as<Tree::Map>()) {
    const bool is_part = is_in_list && value.find("type") != nullptr;
    Tree::Map fields;
    for (const auto& [key, item] : *map)
      fields.push_back({key, is_part && key != "text" ? item : tagged(item, next_tag)});
    return fields;
  }
  const auto* text = value.as<std::string>();
  const bool has_value =
      text != nullptr ? !text->empty() : value.as<int64_t>() != nullptr || value.as<double>() != nullptr;
  const std::optional<int64_t> tag = has_value ? next_tag() : std::nullopt;
  if (!tag) return value;
  return text != nullptr ? Tree(cat(*tag)) : Tree(*tag);
}

Tree with_tagged_content(const Tree& message, const NextTag& next_tag) {
  // Some omissions are on purpose: a single-turn template skips earlier turns, and Llama 3's the text beside a call.
  const std::string& role = *message.find_as<std::string>("role");
  const bool is_plain_turn =
      (role == "user" || role == "assistant") && message.find_as<std::string>("content") != nullptr;
  if (is_plain_turn || has_calls(message)) return message;
  Tree::Map fields = *message.as<Tree::Map>();
  for (auto& [key, value] : fields) {
    if (key == "content") value = tagged(value, next_tag);
  }
  return fields;
}

std::set<int64_t> tags_in(const std::string& prompt) {
  std::set<int64_t> tags;
  for (size_t at = prompt.find(kTagStart); at != std::string::npos; at = prompt.find(kTagStart, at + 1)) {
    int64_t tag = 0;
    std::from_chars(prompt.data() + at, prompt.data() + std::min(at + kTagDigits, prompt.size()), tag);
    tags.insert(tag);
  }
  return tags;
}

bool have_same_prompt(const ModelText& text, const Chat& first, const Chat& second) {
  const Result<Prompt> one = text.render(first), other = text.render(second);
  return one.ok() && other.ok() && one->text == other->text;
}

// Returns the index of the first message that loses some of its content. It renders the chat at most three times.
std::optional<size_t> first_dropped_message(const ModelText& text, const Chat& chat) {
  Tree::List messages = *chat.messages.as<Tree::List>();
  Tree::List all_tagged;
  std::vector<size_t> owners;  // The index of each tag's message.
  for (size_t index = 0; index < messages.size(); ++index) {
    all_tagged.push_back(with_tagged_content(messages[index], [&] {
      owners.push_back(index);
      return kFirstTag + std::ssize(owners) - 1;
    }));
  }
  if (owners.empty()) return std::nullopt;
  const Result<Prompt> prompt = text.render({std::move(all_tagged), chat.tools, chat.variables});
  if (!prompt.ok()) return std::nullopt;
  const std::set<int64_t> found = tags_in(to_utf8(prompt->text));
  int64_t missing = 0;
  while (found.contains(kFirstTag + missing)) ++missing;
  if (missing >= std::ssize(owners)) return std::nullopt;

  // A template may read a text without copying it. So it counts as dropped only if changing it changes nothing.
  const size_t index = owners[missing];
  int64_t next = std::ranges::lower_bound(owners, index) - owners.begin();
  messages[index] =
      with_tagged_content(messages[index], [&] { return next++ == missing ? std::optional(kFirstTag) : std::nullopt; });
  const Chat changed{std::move(messages), chat.tools, chat.variables};
  return have_same_prompt(text, chat, changed) ? std::optional(index) : std::nullopt;
}

// Returns the word that a description of the tools must have, to tell the model how to write a call.
std::string_view call_keyword(const ReplyFormat& format) {
  if (format.syntax == CallSyntax::kBareJson) return "parameters";
  return format.call_open.substr(format.call_open.find_first_not_of('`'));
}

}  // namespace

Status expect_messages_in_prompt(const ModelText& text, const Chat& chat) {
  const auto* messages = chat.messages.as<Tree::List>();
  if (messages == nullptr) return {};
  DGN_REQUIRE(text.format().template_has_calls || std::ranges::none_of(*messages, has_calls),
              "the chat template leaves out a message's tool_calls; write the calls in its content, as the model does");
  const std::optional<size_t> index = first_dropped_message(text, chat);
  if (!index) return {};
  const Tree& message = (*messages)[*index];
  const std::string& role = *message.find_as<std::string>("role");
  const char* way_out = message.find_as<std::string>("content") == nullptr
                            ? "give its content as one string"
                            : "the template takes no such role at that place, so put the text in a user's message";
  return invalid("the chat template leaves out the content of a message with the role '", role,
                 "', so the model would not see it; ", way_out);
}

Status expect_tools_in_prompt(const ModelText& text, const Chat& chat) {
  const auto* listed = chat.tools.as<Tree::List>();
  if (listed == nullptr || listed->empty()) return {};
  if (!have_same_prompt(text, chat, {chat.messages, Tree(), chat.variables})) return {};
  DGN_REQUIRE(text.format().syntax != CallSyntax::kNone,
              "the chat template leaves out the tools, and has no format for a call; leave out tools, or use a model "
              "that was trained to call them, such as Qwen3");
  DGN_LET(const Prompt prompt, text.render(chat));
  const std::string written = to_utf8(prompt.text);
  const std::string_view keyword = call_keyword(text.format());
  const bool explains_calls = written.find(keyword) != std::string::npos;
  for (const Tool& tool : tools_in(chat.tools)) {
    DGN_REQUIRE(explains_calls && written.find(tool.name) != std::string::npos,
                "the chat template leaves out the tools, so the model would not know of '", tool.name,
                "'; describe it in the system message, and explain there how to write a call with ", keyword);
  }
  return {};
}

}  // namespace dragonet::llm
