// Drops a chat's oldest messages, so that it fits the context.
#pragma once

#include "generate/model_text.h"

namespace dragonet::llm {

struct FittedChat {
  Chat chat;
  Tokens prompt;
  int64_t dropped_messages = 0;
};

// Leaves `room` tokens for the reply, or as many as it can. It keeps the leading system messages and the user's last
// message, and keeps or drops a tool call together with its results. The result depends only on the arguments.
Result<FittedChat> fit_chat(const ModelText& text, const Chat& chat, int64_t room);

}  // namespace dragonet::llm
