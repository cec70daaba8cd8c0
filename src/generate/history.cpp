#include "generate/history.h"

#include <cstring>

namespace dragonet::llm {

Status History::open(Session& session, Rewinding rewinding) {
  for (const int32_t state : rewinding.states)
    DGN_REQUIRE(state >= 0 && state < std::ssize(session.states()), "there is no state ", state);
  session_ = &session;
  rewinding_ = std::move(rewinding);
  return {};
}

void History::add(std::span<const Token> tokens, int64_t rows) {
  written_ = std::max(written_, std::ssize(tokens_) + rows);
  tokens_.insert(tokens_.end(), tokens.begin(), tokens.end());
}

void History::keep_up_to(int64_t count) {
  if (count < copied_tokens_) copied_tokens_ = copied_written_ = 0;
  if (rewinding_.states.empty() || written_ <= rewinding_.ring_rows || written_ - count <= rewinding_.spare_rows) {
    tokens_.resize(count);
    return;
  }
  tokens_.resize(copied_tokens_);
  written_ = copied_written_;
  if (copied_tokens_ == 0) {
    session_->reset();
    return;
  }
  const std::byte* next = copy_.data();
  for (const int32_t index : rewinding_.states) {
    const TensorView& state = session_->states()[index];
    std::memcpy(state.data, std::exchange(next, next + state.type.bytes()), state.type.bytes());
  }
}

Status History::save() {
  if (rewinding_.states.empty() || tokens_.empty()) return {};
  int64_t bytes = 0;
  for (const int32_t index : rewinding_.states) bytes += session_->states()[index].type.bytes();
  DGN_TRY(session_->program().memory().reserve(copy_, bytes));
  std::byte* next = copy_.data();
  for (const int32_t index : rewinding_.states) {
    const TensorView& state = session_->states()[index];
    std::memcpy(std::exchange(next, next + state.type.bytes()), state.data, state.type.bytes());
  }
  copied_tokens_ = std::ssize(tokens_);
  copied_written_ = written_;
  return {};
}

void History::visit(const VisitBytes& visitor) {
  if (tokens_.empty()) return;
  visitor(std::as_writable_bytes(std::span(tokens_)));
  const Views states = session_->states();
  for (int32_t index = 0; index < std::ssize(states); ++index)
    visit_filled(session_->program(), rewinding_, index, states[index].data, present(), visitor);
  if (copied_tokens_ == 0) return;
  std::byte* next = copy_.data();
  for (const int32_t index : rewinding_.states) {
    visit_filled(session_->program(), rewinding_, index, next, copied(), visitor);
    next += states[index].type.bytes();
  }
}

Status History::assume(Fill present, Fill copied) {
  tokens_.resize(present.tokens);
  written_ = present.written;
  if (copied.tokens == 0 || rewinding_.states.empty()) return {};
  DGN_TRY(save());
  copied_tokens_ = copied.tokens;
  copied_written_ = copied.written;
  return {};
}

void History::forget() {
  abandon(tokens_, copy_);
  copied_tokens_ = copied_written_ = 0;
  written_ = INT64_MAX;
}

}  // namespace dragonet::llm
