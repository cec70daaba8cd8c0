// A saved conversation, as docs/format.md describes it.
#pragma once

#include "generate/chat_photos.h"
#include "generate/model_text.h"

namespace dragonet::llm {

struct SavedChat {
  Tree messages;
  ChatPhotos photos;
};

// Replaces the file atomically: it holds either its old contents or the whole conversation.
Status save_state(const std::string& path, Decoder& decoder, const Tree& messages, ChatPhotos& photos);
// Fills a decoder that has just been opened. The file is untrusted.
Result<SavedChat> load_state(const std::string& path, const ModelText& text, Decoder& decoder);

}  // namespace dragonet::llm
