#include "dialogue/messages.h"

#include <algorithm>

#include "base/json.h"
#include "text/chat/chat.h"

namespace dragonet::dialogue {
namespace {

// `map` must have the key.
Tree with_field(const Tree& map, std::string_view key, Tree value) {
  Tree::Map fields = *map.as<Tree::Map>();
  std::ranges::find(fields, key, &Tree::Entry::key)->value = std::move(value);
  return fields;
}

}  // namespace

Tree text_message(const char* role, const std::string& content) {
  return Tree::Map{{"role", role}, {"content", content}};
}

Tree user_message(const std::string& text, std::span<const int64_t> photos) {
  if (photos.empty()) return text_message("user", text);
  Tree::List parts;
  for (const int64_t photo : photos) parts.emplace_back(Tree::Map{{"type", "image"}, {"image", photo}});
  parts.emplace_back(Tree::Map{{"type", "text"}, {"text", text}});
  return Tree::Map{{"role", "user"}, {"content", std::move(parts)}};
}

bool is_instruction(const Tree& message) {
  const std::string_view role = llm::text_field(message, "role");
  return role == "system" || role == "developer";
}

std::string json_without_photos(const Tree& message) {
  const auto* content = message.find_as<Tree::List>("content");
  if (content == nullptr) return to_json(message);
  Tree::List parts = *content;
  std::erase_if(parts, [](const Tree& part) { return llm::text_field(part, "type") == "image"; });
  return to_json(with_field(message, "content", std::move(parts)));
}

Status replace_images(Tree::List& messages, const std::function<Result<Tree>(const Tree& image)>& replace) {
  for (Tree& message : messages) {
    const auto* content = message.find_as<Tree::List>("content");
    if (content == nullptr) continue;
    Tree::List parts = *content;
    for (Tree& part : parts) {
      if (part.find("image") == nullptr) continue;
      DGN_LET(Tree image, replace(*part.find("image")));
      part = with_field(part, "image", std::move(image));
    }
    message = with_field(message, "content", std::move(parts));
  }
  return {};
}

}  // namespace dragonet::dialogue
