// Renders messages into a prompt, like `apply_chat_template` in `transformers`.
#pragma once

#include <optional>

#include "text/chat/syntax.h"
#include "text/tokenizer.h"

namespace dragonet::llm {

struct Chat {
  Tree messages;   // A list of objects, each with a role.
  Tree tools;      // A list of objects, or null.
  Tree variables;  // An object of further variables for the template, or null.

  void fields(auto& field) {
    field("messages", messages);
    field("tools", tools);
    field("template", variables);
  }
};

// Returns a message's field if it is a string, or else an empty string.
std::string_view text_field(const Tree& message, std::string_view key);
// Returns whether a message's "tool_calls" lists any call.
bool has_calls(const Tree& message);

Status validate(const Chat& chat);
// Returns the text that prefills the reply: that of the last message, if it is the assistant's and is to be continued.
std::optional<std::string> prefilled_reply(const Chat& chat);

// A parsed chat template. It is immutable.
class ChatTemplate {
 public:
  // `data` is untrusted.
  static Result<ChatTemplate> create(TemplateData data);

  // Returns the prompt that asks for the next reply, or that continues the last message if it is the assistant's. If
  // `date` is not null, it is used instead of the clock.
  Result<Prompt> render(const Chat& chat, const std::tm* date = nullptr, jinja::Budget budget = {}) const;

 private:
  TemplateData data_;
  jinja::Node root_;
};

}  // namespace dragonet::llm
