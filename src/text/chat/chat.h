// From messages to a prompt, as `apply_chat_template` in `transformers`.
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

Status validate(const Chat& chat);
// Returns the text of the last message, if that is the assistant's and the reply continues it.
std::optional<std::string> begun_reply(const Chat& chat);

// Immutable.
class ChatTemplate {
 public:
  // `data` is untrusted.
  static Result<ChatTemplate> create(TemplateData data);

  // The prompt that asks for the next reply, or that continues the last message if that is the assistant's.
  // `date` takes the clock's place.
  Result<Prompt> render(const Chat& chat, const std::tm* date = nullptr, jinja::Budget budget = {}) const;

 private:
  TemplateData data_;
  jinja::Node root_;
};

}  // namespace dragonet::llm
