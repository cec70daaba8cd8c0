// What one reply may be, and how it is read.
#pragma once

#include "generate/fitting.h"
#include "generate/settings.h"
#include "text/reply/reader.h"

namespace dragonet::llm {

struct ReplyRules {
  ReplyReader reader;                          // It has read the reply's beginning, if the chat has one.
  std::optional<constraint::Matcher> matcher;  // Nothing, if the reply is free.
  std::optional<Token> forbidden;              // The token that opens a call, if there may be none.
  bool drops_space = false, finds_calls = false;
};

// Keeps one model's constraints from reply to reply.
class RuleMaker {
 public:
  // The chat of `given` has no messages if its prompt came as a text or as tokens.
  Result<ReplyRules> make(const ModelText& text, int64_t vocabulary, const FittedChat& given, const Settings& settings);

 private:
  // Those of calls take the special tokens that mark a call as text.
  std::optional<constraint::Constraints> of_answers_, of_calls_;
};

}  // namespace dragonet::llm
