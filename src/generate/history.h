#pragma once

#include "generate/filled_state.h"
#include "runtime/session.h"

namespace dragonet::llm {

// Tracks which tokens a session's state holds, and rolls tokens back. In a plain KV cache, later tokens simply
// overwrite the rows. A ring cache has only a few spare rows and a recurrent state has none, so these roll back to a
// snapshot, or to the start.
class History {
 public:
  Status open(Session& session, Rewinding rewinding);

  const Tokens& tokens() const { return tokens_; }
  // Records a run that wrote `rows` rows. The first rows are `tokens`, and the rest are padding or draft tokens.
  void add(std::span<const Token> tokens, int64_t rows);
  // Keeps as many of the first `count` tokens as it can.
  void keep_up_to(int64_t count);
  // Takes a snapshot to roll back to, replacing the previous snapshot.
  Status save();
  // Discards everything. Call it in a forked child, where a lost thread may have been changing the history.
  void forget();

  Fill present() const { return {std::ssize(tokens_), tokens_.empty() ? 0 : written_}; }
  // Returns the fill of the snapshot.
  Fill copied() const { return {copied_tokens_, copied_written_}; }
  // Visits all that is needed to restore a history: the tokens, and the filled part of each state and of its snapshot.
  void visit(const VisitBytes& visitor);
  // Sizes a new history for the data that `visit` then fills in.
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
