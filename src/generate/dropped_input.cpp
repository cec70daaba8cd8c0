#include "generate/dropped_input.h"

#include <charconv>
#include <functional>
#include <set>

#include "text/reply/tools.h"
#include "text/unicode.h"

namespace dragonet::llm {
namespace {

// A tag stands in for one text or number of a chat. It is a number, which no change of case or escaping alters.
constexpr int64_t kFirstTag = 730'491'826'000'000'000;
constexpr std::string_view kTagStart = "730491826";
constexpr size_t kTagDigits = 18;
// A missing tag is confirmed by rendering the whole chat again, so that is done once for each of this many roles.
constexpr size_t kMostRolesConfirmed = 8;

// Returns the tag for the next text or number, or nothing to keep its value.
using NextTag = std::function<std::optional<int64_t>()>;
// Returns a message or a tool with a tag in place of each text that must reach the prompt.
using Tagger = std::function<Tree(const Tree& item, const NextTag&)>;

// Returns whether the model is meant to read this field of a typed part. Templates skip earlier thoughts on purpose.
bool is_content(const Tree& part, std::string_view key) {
  if (part.find("text") != nullptr) return key == "text";
  return key != "type" && !is_photo(part) && part.find("thinking") == nullptr;
}

// Returns `value` with tags in place of its texts and numbers.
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
      fields.push_back({key, is_part && !is_content(value, key) ? item : tagged(item, next_tag)});
    return fields;
  }
  const auto* text = value.as<std::string>();
  const bool has_value =
      text != nullptr ? !text->empty() : value.as<int64_t>() != nullptr || value.as<double>() != nullptr;
  const std::optional<int64_t> tag = has_value ? next_tag() : std::nullopt;
  if (!tag) return value;
  return text != nullptr ? Tree(cat(*tag)) : Tree(*tag);
}

// Tags the name of a tool or a call, which stands by itself or under "function". An item with no name is tagged whole.
Tree with_tagged_name(const Tree& item, const NextTag& next_tag) {
  if (item.find("name") == nullptr && item.find("function") == nullptr) return tagged(item, next_tag);
  const bool is_wrapped = item.find("function") != nullptr;
  Tree::Map fields = *item.as<Tree::Map>();
  for (auto& [key, value] : fields) {
    if (key == "function") value = with_tagged_name(value, next_tag);
    if (key == "name" && !is_wrapped) value = tagged(value, next_tag);
  }
  return fields;
}

// Tags the name in each of a message's calls. Its text is not tagged, because Llama 3's template skips that on purpose.
Tree with_tagged_calls(const Tree& message, const NextTag& next_tag) {
  Tree::List calls = *message.find_as<Tree::List>("tool_calls");
  for (Tree& call : calls) call = with_tagged_name(call, next_tag);
  Tree::Map fields = *message.as<Tree::Map>();
  std::ranges::find(fields, "tool_calls", &Tree::Entry::key)->value = std::move(calls);
  return fields;
}

Tree with_tagged_message(const Tree& message, bool is_last_question, const NextTag& next_tag) {
  if (has_calls(message)) return with_tagged_calls(message, next_tag);
  const std::string_view role = text_field(message, "role");
  const bool is_plain_turn =
      (role == "user" || role == "assistant") && message.find_as<std::string>("content") != nullptr;
  // A single-turn template skips earlier turns on purpose.
  if (is_plain_turn && !is_last_question) return message;
  // A message without content probably has its text under a misspelt key.
  const bool lacks_content = role != "assistant" && message.find("content") == nullptr;
  Tree::Map fields = *message.as<Tree::Map>();
  for (auto& [key, value] : fields) {
    if (key == "content" || (lacks_content && key != "role")) value = tagged(value, next_tag);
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

// Returns the first of the chat's messages or tools that loses something on its way into the prompt, or null.
const Tree* first_dropped(const ModelText& text, const Chat& chat, Tree Chat::* list, const Tagger& tagger) {
  const Tree::List& items = *(chat.*list).as<Tree::List>();
  const auto chat_with = [&](Tree::List changed_items) {
    Chat changed = chat;
    changed.*list = std::move(changed_items);
    return changed;
  };
  Tree::List all_tagged;
  std::vector<size_t> owners;  // The index of each tag's item.
  for (size_t index = 0; index < items.size(); ++index) {
    all_tagged.push_back(tagger(items[index], [&] {
      owners.push_back(index);
      return kFirstTag + std::ssize(owners) - 1;
    }));
  }
  if (owners.empty()) return nullptr;
  const Result<Prompt> prompt = text.render(chat_with(std::move(all_tagged)));
  if (!prompt.ok()) return nullptr;
  const std::set<int64_t> found = tags_in(to_utf8(prompt->text));

  // A template may read a text without copying it. So it counts as dropped only if changing it changes nothing.
  std::set<std::string_view> roles_read;
  for (int64_t tag = 0; tag < std::ssize(owners) && roles_read.size() < kMostRolesConfirmed; ++tag) {
    const size_t index = owners[tag];
    if (found.contains(kFirstTag + tag) || !roles_read.insert(text_field(items[index], "role")).second) continue;
    int64_t next = std::ranges::lower_bound(owners, index) - owners.begin();
    Tree::List changed = items;
    changed[index] = tagger(items[index], [&] { return next++ == tag ? std::optional(kFirstTag) : std::nullopt; });
    if (have_same_prompt(text, chat, chat_with(std::move(changed)))) return &items[index];
  }
  return nullptr;
}

const char* way_out_for(const Tree& message) {
  if (message.find("content") == nullptr) return R"(give its text under the key "content")";
  if (message.find_as<std::string>("content") == nullptr) return "give its content as one string";
  if (text_field(message, "role") == "user") return "use the roles and the form of content that the template takes";
  return "the template takes no such role at that place, so put the text in a user's message";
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
  const Tree* last_question = nullptr;
  for (const Tree& message : *messages) {
    if (text_field(message, "role") == "user") last_question = &message;
  }
  const Tree* dropped = first_dropped(text, chat, &Chat::messages, [&](const Tree& message, const NextTag& next_tag) {
    return with_tagged_message(message, &message == last_question, next_tag);
  });
  if (dropped == nullptr) return {};
  DGN_REQUIRE(!has_calls(*dropped),
              "the chat template leaves out a message's tool_calls, or some of them; pass the tools too, give each "
              "call its own message, or write the calls in the content, as the model does");
  return invalid("the chat template leaves out the content of a message with the role '", text_field(*dropped, "role"),
                 "', so the model would not see it; ", way_out_for(*dropped));
}

Status expect_tools_in_prompt(const ModelText& text, const Chat& chat) {
  const auto* listed = chat.tools.as<Tree::List>();
  if (listed == nullptr || first_dropped(text, chat, &Chat::tools, with_tagged_name) == nullptr) return {};
  DGN_REQUIRE(text.format().syntax != CallSyntax::kNone,
              "the chat template leaves out the tools, and has no format for a call; leave out tools, or use a model "
              "that was trained to call them, such as Qwen3. Some templates take tools only after a system message");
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
