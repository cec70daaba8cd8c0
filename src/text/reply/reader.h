#pragma once

#include <array>
#include <span>

#include "text/reply/format.h"
#include "text/reply/tools.h"

namespace dragonet::llm {

// kMarkup is a reasoning marker, or the white space after a marker or a call. The numbers are the C API's.
enum class PieceKind { kAnswer, kThought, kToolCall, kMarkup };

inline std::span<const std::string_view> names_of(PieceKind /*tag*/) {
  static constexpr std::array<std::string_view, 4> kNames = {"answer", "thought", "tool_call", "markup"};
  return kNames;
}

struct ReplyPiece {
  PieceKind kind = PieceKind::kAnswer;
  std::string text;
};
using ReplyPieces = std::vector<ReplyPiece>;

std::string_view without_space_around(std::string_view text);

// Splits a streamed reply into reasoning, answer and tool calls. The pieces, joined, are exactly the input text.
class ReplyReader {
 public:
  ReplyReader() = default;
  // `is_thinking` says that the prompt has opened a thought.
  ReplyReader(const ReplyFormat& format, std::vector<Tool> tools, bool is_thinking)
      : format_(format),
        tools_(std::move(tools)),
        stage_(is_thinking ? Stage::kThought : Stage::kStart),
        starts_in_thought_(is_thinking) {}

  // Unless `is_end`, this holds back text that may begin a marker, and holds back a call until it is complete.
  ReplyPieces read(std::string_view text, bool is_end);
  // Reads the message that prefilled the reply, and its text. That text appears in the answer and the calls, but in no
  // piece.
  void resume(const Tree& message, std::string_view begun);
  // Adds "answer", "thoughts", "tool_calls" and "message".
  void describe(Tree::Map& facts) const;
  // Returns the assistant's message, for the chat's next prompt.
  Tree message() const;

 private:
  enum class Stage { kStart, kThought, kAnswerStart, kAnswer, kCall };

  // These return whether more of the held text may be ready.
  bool advance(bool is_end);
  bool pass_up_to(std::string_view marker, PieceKind kind, bool is_end);
  bool end_call(bool is_end);
  void pass(PieceKind kind, size_t bytes);

  ReplyFormat format_;
  std::vector<Tool> tools_;
  Stage stage_ = Stage::kStart;
  bool starts_in_thought_ = false, follows_marker_ = false;
  Tree::Map begun_message_;
  std::string text_;
  size_t begun_ = 0;     // The bytes of `text_` that came with the prompt.
  size_t passed_ = 0;    // The bytes of `text_` whose kind is known.
  size_t searched_ = 0;  // Within a call, the position from which to search for its closing marker.
  int skipped_closes_ = 0;
  ReplyPieces pieces_;
  std::string answer_, thoughts_;
  Tree::List calls_;
};

}  // namespace dragonet::llm
