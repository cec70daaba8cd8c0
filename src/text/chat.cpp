#include "text/chat.h"

#include <algorithm>

#include "base/limits.h"

namespace dragonet::llm {
namespace {

Result<const Joint*> find_joint(std::span<const Joint> joints, std::string_view from, std::string_view to) {
  const auto found =
      std::ranges::find_if(joints, [&](const Joint& joint) { return joint.from == from && joint.to == to; });
  if (found != joints.end()) return &*found;
  if (to == "reply") return invalid("a chat must end with a message of the user's");
  return invalid("this model's chat template has no place for a message with the role '", to, "' ",
                 from == "start" ? "at the start" : cat("after one of '", from, "'"),
                 "; give 'system' first if it takes that, then 'user' and 'assistant' in turn");
}

Result<std::u32string> content_between(const Joint& before, std::string_view content, const Joint& after) {
  if (const size_t cut = after.drops_through.empty() ? std::string_view::npos : content.rfind(after.drops_through);
      cut != std::string_view::npos) {
    content.remove_prefix(cut + after.drops_through.size());
    while (content.starts_with('\n')) content.remove_prefix(1);
  }
  DGN_LET(std::u32string text, from_utf8(content));
  // Templates trim as Python does, which counts four separators too.
  const auto is_trimmed = [](char32_t character) { return is_white_space(character) || character - 0x1c < 4; };
  while (after.trims_before && !text.empty() && is_trimmed(text.back())) text.pop_back();
  if (before.trims_after) text.erase(text.begin(), std::ranges::find_if_not(text, is_trimmed));
  return text;
}

}  // namespace

Result<Prompt> format_chat(std::span<const Joint> joints, std::span<const Message> messages) {
  DGN_REQUIRE(!joints.empty(), "this model has no chat template that Dragonet can follow; give it a plain text");
  Prompt prompt;
  const Joint* before = nullptr;
  for (size_t i = 0; i <= messages.size(); ++i) {
    DGN_REQUIRE(i == messages.size() || messages[i].role != "reply", "there is no role 'reply'; use 'assistant'");
    DGN_LET(const Joint* const joint, find_joint(joints, i > 0 ? messages[i - 1].role : "start",
                                                 i < messages.size() ? messages[i].role : "reply"));
    if (before != nullptr) {
      DGN_LET(const std::u32string content, content_between(*before, messages[i - 1].content, *joint));
      prompt.add(content, true);
    }
    DGN_LET(const std::u32string text, from_utf8(joint->text));
    prompt.add(text, false);
    DGN_TRY(expect_at_most(kMaxTextBytes, std::ssize(prompt.text), "characters in the chat"));
    before = joint;
  }
  return prompt;
}

}  // namespace dragonet::llm
