// The constraints on one reply, and the reader that splits it into reasoning, answer and tool calls.
#pragma once

#include "generate/chat_truncation.h"
#include "generate/settings.h"
#include "generate/space_cleaner.h"
#include "text/reply/reader.h"

namespace dragonet::llm {

struct ReplyRules {
  ReplyReader reader;                          // If the chat prefills the reply, the reader has already read that text.
  std::optional<constraint::Matcher> matcher;  // Empty if the reply is unconstrained.
  std::optional<Token> forbidden;              // The token that opens a tool call, if calls are forbidden.
  std::optional<SpaceCleaner> space_cleaner;
  bool drops_space = false, finds_calls = false;
};

// Builds each reply's rules, and caches one model's compiled constraints between replies.
class RuleMaker {
 public:
  // `given.chat` has no messages if the prompt was plain text or tokens.
  Result<ReplyRules> make(const ModelText& text, int64_t vocabulary, const FittedChat& given, const Settings& settings);

 private:
  // These are separate because constraints on tool calls treat the special tokens that mark a call as text.
  std::optional<constraint::Constraints> of_answers_, of_calls_;
};

}  // namespace dragonet::llm
