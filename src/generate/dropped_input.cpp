#include "generate/dropped_input.h"

#include <set>

#include "text/reply/tools.h"
#include "text/unicode.h"

namespace dragonet::llm {
namespace {

// Each role costs one more rendering of the chat. No known template has more than five.
constexpr size_t kMaxCheckedRoles = 8;

bool has_content(const Tree& message) {
  const auto* text = message.find_as<std::string>("content");
  const auto* parts = message.find_as<Tree::List>("content");
  return (text != nullptr && !text->empty()) || (parts != nullptr && !parts->empty());
}

// Returns the chat with other text in every message of one role.
Chat with_other_content(const Chat& chat, const std::string& role) {
  Tree::List messages = *chat.messages.as<Tree::List>();
  for (Tree& message : messages) {
    if (*message.find_as<std::string>("role") != role || !has_content(message)) continue;
    Tree::Map fields = *message.as<Tree::Map>();
    Tree& content = std::ranges::find(fields, "content", &Tree::Entry::key)->value;
    const std::string other = cat("Other text than these ", text_bytes(content), " bytes.");
    content = content.as<std::string>() != nullptr ? Tree(other)
                                                   : Tree(Tree::List{Tree::Map{{"type", "text"}, {"text", other}}});
    message = std::move(fields);
  }
  return {std::move(messages), chat.tools, chat.variables};
}

bool renders_as(const ModelText& text, const Chat& chat, const Prompt& prompt) {
  const Result<Prompt> other = text.render(chat);
  return other.ok() && other->text == prompt.text;
}

// A tool's name may be an everyday word, so a description must also have the names of its required arguments.
bool is_described(const Tool& tool, std::string_view prompt) {
  const auto is_named = [&](const Tree& name) {
    return name.as<std::string>() == nullptr || prompt.find(*name.as<std::string>()) != std::string_view::npos;
  };
  const auto* required = tool.parameters.find_as<Tree::List>("required");
  return is_named(tool.name) && (required == nullptr || std::ranges::all_of(*required, is_named));
}

}  // namespace

Status expect_roles_in_prompt(const ModelText& text, const Chat& chat) {
  if (chat.messages.as<Tree::List>() == nullptr) return {};
  std::set<std::string> roles;
  for (const Tree& message : *chat.messages.as<Tree::List>()) {
    const std::string& role = *message.find_as<std::string>("role");
    // Every template takes these two roles, and some shorten an assistant's earlier messages on purpose.
    if (role != "user" && role != "assistant" && has_content(message) && roles.size() < kMaxCheckedRoles)
      roles.insert(role);
  }
  if (roles.empty()) return {};
  DGN_LET(const Prompt prompt, text.render(chat));
  for (const std::string& role : roles) {
    DGN_REQUIRE(!renders_as(text, with_other_content(chat, role), prompt),
                "the chat template leaves out the messages with the role '", role,
                "', so the model would not see them; put their text in a message with the role 'user'");
  }
  return {};
}

Status expect_tools_in_prompt(const ModelText& text, const Chat& chat) {
  const auto* listed = chat.tools.as<Tree::List>();
  if (listed == nullptr || listed->empty()) return {};
  DGN_LET(const Prompt prompt, text.render(chat));
  if (!renders_as(text, {chat.messages, Tree(), chat.variables}, prompt)) return {};
  DGN_REQUIRE(text.format().syntax != CallSyntax::kNone,
              "the chat template leaves out the tools, and has no format for a call; leave out tools, or use a model "
              "that was trained to call them, such as Qwen3");
  const std::string written = to_utf8(prompt.text);
  for (const Tool& tool : tools_in(chat.tools)) {
    DGN_REQUIRE(is_described(tool, written), "the chat template leaves out the tools, so the model would not know of '",
                tool.name, "'; describe it in a message, with its name and the names of its required arguments");
  }
  return {};
}

}  // namespace dragonet::llm
