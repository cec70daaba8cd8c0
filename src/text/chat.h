#pragma once

#include "text/tokenizer.h"

namespace dragonet::llm {

struct Message {
  std::string role, content;

  void fields(auto& field) {
    field("role", role);
    field("content", content);
  }
};

// The prompt that asks for the next reply.
Result<Prompt> format_chat(std::span<const Joint> joints, std::span<const Message> messages);

}  // namespace dragonet::llm
