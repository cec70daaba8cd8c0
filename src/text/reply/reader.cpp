#include "text/reply/reader.h"

#include <algorithm>

#include "text/reply/call_parser.h"

namespace dragonet::llm {
namespace {

constexpr std::string_view kReplySpace = " \t\r\n";
// A call is parsed again at each closing marker inside its strings, so this limit keeps the time linear.
constexpr int kMostSkippedCloses = 64;

}  // namespace

std::string_view without_space_around(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kReplySpace), text.size()));
  return text.substr(0, text.find_last_not_of(kReplySpace) + 1);
}

void ReplyReader::pass(PieceKind kind, size_t bytes) {
  if (bytes == 0) return;
  const std::string_view text = std::string_view(text_).substr(std::exchange(passed_, passed_ + bytes), bytes);
  if (kind == PieceKind::kAnswer) answer_ += text;
  if (kind == PieceKind::kThought) thoughts_ += text;
  if (passed_ <= begun_) return;
  if (pieces_.empty() || pieces_.back().kind != kind) pieces_.push_back({kind});
  pieces_.back().text += text.substr(bytes - std::min(bytes, passed_ - begun_));
}

bool ReplyReader::pass_up_to(std::string_view marker, PieceKind kind, bool is_end) {
  const std::string_view held = std::string_view(text_).substr(passed_);
  const size_t found = marker.empty() ? std::string_view::npos : held.find(marker);
  size_t doubtful = is_end ? 0 : std::min(marker.size(), held.size());
  while (!held.ends_with(marker.substr(0, doubtful))) --doubtful;
  pass(kind, std::min(found, held.size() - doubtful));
  return found != std::string_view::npos;
}

bool ReplyReader::end_call(bool is_end) {
  const std::string_view close = format_.call_close;
  const size_t found = close.empty() ? std::string::npos : text_.find(close, searched_);
  const bool is_closed = found != std::string::npos;
  if (!is_closed && !is_end) {
    searched_ = std::max(searched_ + close.size(), text_.size()) - close.size();
    return false;
  }
  // A model may end its reply in place of the closing marker.
  const size_t start = passed_ + format_.call_open.size();
  const ParsedCalls parsed = parse_calls(std::string_view(text_).substr(start, found - start), format_, tools_);
  searched_ = is_closed ? found + close.size() : text_.size();
  if (is_closed && parsed.ends_in_text && ++skipped_closes_ <= kMostSkippedCloses) return true;
  calls_.insert(calls_.end(), parsed.calls.begin(), parsed.calls.end());
  pass(parsed.calls.empty() ? PieceKind::kAnswer : PieceKind::kToolCall, searched_ - passed_);
  follows_marker_ = !parsed.calls.empty();
  stage_ = Stage::kAnswer;
  return true;
}

bool ReplyReader::advance(bool is_end) {
  if (follows_marker_ || stage_ == Stage::kStart) {
    const size_t end = std::min(text_.find_first_not_of(kReplySpace, passed_), text_.size());
    pass(follows_marker_ ? PieceKind::kMarkup : PieceKind::kAnswer, end - passed_);
  }
  const std::string_view held = std::string_view(text_).substr(passed_);
  if (held.empty()) return false;
  follows_marker_ = false;
  const auto pass_marker = [&](std::string_view marker, Stage next) {
    pass(PieceKind::kMarkup, marker.size());
    stage_ = next;
    return follows_marker_ = true;
  };
  const auto open_call = [&] {
    stage_ = Stage::kCall;
    searched_ = passed_ + format_.call_open.size();
    skipped_closes_ = 0;
    return true;
  };
  switch (stage_) {
    case Stage::kStart:
      if (held.starts_with(format_.thought_open)) return pass_marker(format_.thought_open, Stage::kThought);
      if (!is_end && format_.thought_open.starts_with(held)) return false;
      stage_ = Stage::kAnswerStart;
      return true;
    case Stage::kThought:
      return pass_up_to(format_.thought_close, PieceKind::kThought, is_end) &&
             pass_marker(format_.thought_close, Stage::kAnswerStart);
    case Stage::kAnswerStart:
      stage_ = Stage::kAnswer;
      return format_.syntax != CallSyntax::kBareJson || !held.starts_with('{') || open_call();
    case Stage::kAnswer: return pass_up_to(format_.call_open, PieceKind::kAnswer, is_end) && open_call();
    case Stage::kCall: return end_call(is_end);
  }
  return false;
}

ReplyPieces ReplyReader::read(std::string_view text, bool is_end) {
  text_ += text;
  while (advance(is_end)) {
  }
  return std::exchange(pieces_, {});
}

void ReplyReader::resume(const Tree& message, std::string_view begun) {
  begun_message_ = *message.as<Tree::Map>();
  begun_ = begun.size();
  read(begun, false);
}

Tree ReplyReader::message() const {
  const bool lists_calls = !calls_.empty() && format_.template_has_calls;
  // Reasoning that the prompt opened and that never closed has no marker, so as content it would look like an answer.
  const bool lists_thoughts = lists_calls || (starts_in_thought_ && stage_ == Stage::kThought);
  const std::string content(lists_thoughts ? without_space_around(answer_) : text_);
  Tree::Map message = {{"role", "assistant"}, {"content", content}};
  if (lists_thoughts && !thoughts_.empty())
    message.push_back({"reasoning_content", std::string(without_space_around(thoughts_))});
  Tree::List calls;
  for (const Tree& call : calls_) calls.emplace_back(Tree::Map{{"type", "function"}, {"function", call}});
  if (lists_calls) message.push_back({"tool_calls", std::move(calls)});
  const auto written = std::ssize(message);
  for (const Tree::Entry& field : begun_message_) {
    if (std::ranges::count(message.begin(), message.begin() + written, field.key, &Tree::Entry::key) == 0)
      message.push_back(field);
  }
  return message;
}

void ReplyReader::describe(Tree::Map& facts) const {
  facts.push_back({"answer", std::string(without_space_around(answer_))});
  facts.push_back({"thoughts", std::string(without_space_around(thoughts_))});
  facts.push_back({"tool_calls", calls_});
  facts.push_back({"message", message()});
}

}  // namespace dragonet::llm
