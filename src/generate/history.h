#pragma once

#include "generate/used_state.h"
#include "runtime/session.h"

namespace dragonet::llm {

// Knows which tokens a session's state holds, and takes tokens back. Later tokens simply overwrite a plain cache's
// rows. A ring has only a few rows to spare and a recurrent state none, so those go back to a copy, or to the start.
class History {
 public:
  Status open(Session& session, Rewinding rewinding);

  const Tokens& tokens() const { return tokens_; }
  // After a run of `rows`, of which the first are `tokens`.
  void add(std::span<const Token> tokens, int64_t rows);
  // Keeps as many of the first `count` tokens as it can.
  void keep_up_to(int64_t count);
  // Makes the present a point to go back to, in place of the last.
  Status save();
  // In a forked child, where a thread may have been changing all this.
  void forget();

  Fill present() const { return {std::ssize(tokens_), tokens_.empty() ? 0 : written_}; }
  // That of the point to go back to.
  Fill copied() const { return {copied_tokens_, copied_written_}; }
  // Visits all that a restored history needs: the tokens, the used part of each state, and that of each copy.
  void visit(const VisitBytes& visitor);
  // Makes room in a new history for what `visit` then fills in.
  Status assume(Fill present, Fill copied);

 private:
  Session* session_ = nullptr;
  Rewinding rewinding_;
  Tokens tokens_;
  int64_t written_ = 0;  // One past the furthest position that a run has written, padding included.
  Buffer copy_;
  int64_t copied_tokens_ = 0, copied_written_ = 0;
};

}  // namespace dragonet::llm
