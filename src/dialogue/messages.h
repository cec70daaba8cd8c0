// Builds and edits chat messages, which are trees in the form that `transformers` takes.
#pragma once

#include <functional>
#include <span>

#include "base/result.h"
#include "base/tree.h"

namespace dragonet::dialogue {

Tree text_message(const char* role, const std::string& content);
// Returns a user's message that has an image part for each of `photos`, and then the text.
Tree user_message(const std::string& text, std::span<const int64_t> photos);
// Returns whether the role is "system", or "developer", which some templates use in its place.
bool is_instruction(const Tree& message);
// Returns the message's JSON without its image parts, for comparing messages that refer to photos in different ways.
std::string json_without_photos(const Tree& message);

// Replaces the "image" of each of the messages' parts that has one with the result of `replace`.
Status replace_images(Tree::List& messages, const std::function<Result<Tree>(const Tree& image)>& replace);

}  // namespace dragonet::dialogue
