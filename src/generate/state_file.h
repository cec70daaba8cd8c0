// A saved conversation, as docs/format.md describes it.
#pragma once

#include "generate/decoder.h"

namespace dragonet::llm {

// The file holds either what it held before, or all of the conversation.
Status save_state(const std::string& path, const Program& program, Decoder& decoder, const Tree& messages);
// Fills a decoder that has just been opened, and returns the messages. The file is untrusted.
Result<Tree> load_state(const std::string& path, const Program& program, int64_t context, Decoder& decoder);

}  // namespace dragonet::llm
