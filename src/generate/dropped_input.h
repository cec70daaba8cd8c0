// A chat template skips what it has no place for, and the model would then answer without ever having seen it.
#pragma once

#include "generate/model_text.h"

namespace dragonet::llm {

// Fails if the template leaves out a message's content or a part of it, or its tool calls.
Status expect_messages_in_prompt(const ModelText& text, const Chat& chat);
// Fails if the template leaves out the chat's tools, unless its messages describe them.
Status expect_tools_in_prompt(const ModelText& text, const Chat& chat);

}  // namespace dragonet::llm
