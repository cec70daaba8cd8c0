// Drops a chat's oldest messages, so that it fits the context.
#pragma once

#include "generate/model_text.h"

namespace dragonet::llm {

struct FittedChat {
  Chat chat;
  Tokens prompt;
  int64_t dropped_messages = 0;
};

// Leaves `room` tokens for the reply, or as many as possible. The leading system messages and the user's last message
// are always kept. A tool call is kept or dropped together with its results. The result depends only on the arguments.
Result<FittedChat> fit_chat(const ModelText& text, const Chat& chat, int64_t room);

}  // namespace dragonet::llm
