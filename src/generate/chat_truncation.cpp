#include "generate/chat_truncation.h"

#include <bit>

namespace dragonet::llm {
namespace {

// The places where the kept part of a chat may begin, oldest first.
class ChatCuts {
 public:
  ChatCuts(const Chat& chat, std::string_view call_open) : chat_(chat), messages_(*chat.messages.as<Tree::List>()) {
    const auto role = [&](size_t i) { return text_field(messages_[i], "role"); };
    while (systems_ < messages_.size() && (role(systems_) == "system" || role(systems_) == "developer")) ++systems_;
    const auto has_call = [&](size_t i) {
      if (has_calls(messages_[i])) return true;
      return role(i) == "assistant" && !call_open.empty() &&
             text_field(messages_[i], "content").find(call_open) != std::string_view::npos;
    };
    starts_ = {question_ = systems_};
    for (size_t i = systems_ + 1; i < messages_.size(); ++i) {
      // Where a template has no role for tools, a call's result comes as the user's message.
      if (role(i) == "user" && !has_call(i - 1)) starts_.push_back(question_ = i);
    }
    // One question may lead to more tool calls than fit, in which case its earlier calls are dropped.
    for (size_t i = question_ + 2; i < messages_.size(); ++i) {
      if (role(i) == "assistant" && role(i - 1) != "assistant") starts_.push_back(i);
    }
    for (const Tree& message : messages_) offsets_.push_back(offsets_.back() + text_bytes(message));
  }

  size_t size() const { return starts_.size(); }
  bool is_within_last_turn(size_t cut) const { return starts_[cut] > question_; }
  size_t bytes_before(size_t cut) const { return offsets_[starts_[cut]]; }
  size_t bytes_after(size_t cut) const { return offsets_.back() - bytes_before(cut); }

  FittedChat at(size_t cut) const {
    Tree::List kept;
    for (size_t i = 0; i < messages_.size(); ++i) {
      if (i < systems_ || i == question_ || i >= starts_[cut]) kept.push_back(messages_[i]);
    }
    const int64_t dropped = std::ssize(messages_) - std::ssize(kept);
    return {{std::move(kept), chat_.tools, chat_.variables}, {}, dropped};
  }

 private:
  const Chat& chat_;
  const Tree::List& messages_;
  size_t systems_ = 0, question_ = 0;
  std::vector<size_t> starts_, offsets_ = {0};
};

// Returns the first cut whose prompt has at most `most` tokens, or else the last. The search starts from the end, so
// that its time does not grow with what is dropped.
Result<size_t> first_fitting_cut(const ModelText& text, const ChatCuts& cuts, int64_t most) {
  size_t low = 0;
  size_t high = cuts.size() - 1;
  for (size_t stride = 1; low < high; stride = std::min(2 * stride, cuts.size())) {
    const size_t cut = high - std::min(stride, (high - low + 1) / 2);
    const Chat chat = cuts.at(cut).chat;
    bool fits = text.may_fit(text_bytes(chat.messages) + text_bytes(chat.tools) + text_bytes(chat.variables));
    if (fits) {
      DGN_LET(const Tokens prompt, text.chat_prompt(chat));
      fits = std::ssize(prompt) <= most;
    }
    if (fits) high = cut;
    if (!fits) low = cut + 1;
  }
  return high;
}

// Moving the cut forces the whole prompt to be recomputed. So the cut is advanced to a round byte offset, dropping at
// most half of what is kept, and the next few turns then choose the same cut.
size_t stable_cut(const ChatCuts& cuts, size_t first) {
  if (first == 0) return first;
  const size_t step = std::bit_floor(cuts.bytes_after(first) / 2 + 1);
  for (size_t cut = first; cut < cuts.size() && cuts.is_within_last_turn(cut) == cuts.is_within_last_turn(first);
       ++cut) {
    if (cuts.bytes_before(cut) - cuts.bytes_before(first) > step) break;
    if (cuts.bytes_before(cut) / step != cuts.bytes_before(cut - 1) / step) return cut;
  }
  return first;
}

}  // namespace

Result<FittedChat> fit_chat(const ModelText& text, const Chat& chat, int64_t room) {
  DGN_TRY(validate(chat));
  const ChatCuts cuts(chat, text.format().call_open);
  DGN_LET(const size_t first, first_fitting_cut(text, cuts, text.data().context - room));
  FittedChat fitted = cuts.at(stable_cut(cuts, first));
  DGN_LET(fitted.prompt, text.chat_prompt(fitted.chat));
  return fitted;
}

}  // namespace dragonet::llm
