// Follows a grammar through a reply, a byte at a time.
#pragma once

#include "text/constraint/used_texts.h"

namespace dragonet::llm::constraint {

// How far one rule or lexeme has come.
struct Position {
  enum class Phase : uint8_t {
    kScanning,
    kDone,  // The whole reply may end.
    kBeforeToken,
    kBeforeBracket,
    kAfterBracket,
    kAfterKey,
    kAfterColon,
    kAfterValue,
    kAfterComma,
    kInSequence,
    kTwoCallers,  // Only joins two frames: its caller, and that in `count`.
  };

  Phase phase = Phase::kDone;
  bool is_distinct = false;  // The lexeme's text must differ from those in `used`.
  uint8_t gap = 0;           // The white space since the last punctuation.
  int32_t rule = kNone;
  int32_t depth = 0;     // The arrays and objects around it.
  int32_t count = 0;     // The parts of the rule that have begun.
  int32_t missing = 0;   // The required keys that are yet to come.
  int32_t next = kNone;  // The rule of the value that comes next, if any may.
  int32_t used = kNone;  // A container's keys or items. A lexeme keeps the rests of those that start as it does.
  // A container has the lexeme of its next key or distinct item here, if one may come.
  int32_t lexeme = kNone;
  int32_t text = kNone;
  Scan scan;

  bool operator==(const Position&) const = default;
};

// One way to read the reply so far. Every thread can be ended, so a reply that has a thread is no dead end.
struct Thread {
  Position at;
  int32_t caller = kNone;  // The frame that goes on when this ends.
};

using Threads = std::vector<Thread>;

// It holds the frames that threads share. Threads at one position are merged, so that unions within each other take
// time that is linear in their depth.
class Parser {
 public:
  struct Mark {
    size_t frames, texts;
  };

  explicit Parser(const Grammar& grammar) : grammar_(&grammar) {}

  // Each of these adds the threads that result to `out`.
  void enter(RuleId id, int32_t depth, int32_t caller, Threads& out);
  void step(const Thread& thread, uint8_t byte, Threads& out);
  void step_token(const Thread& thread, Token token, Threads& out);

  const UsedTexts& texts() const { return texts_; }
  // Frees the frames and texts of the threads that were made after `mark`.
  Mark mark() const { return {frames_.size(), texts_.size()}; }
  void rewind(Mark mark);
  // How often threads have been compared, which is what takes long if there are many.
  int64_t work() const { return work_; }

 private:
  void add(const Thread& thread, Threads& out);
  int32_t push(const Thread& frame);
  void leave(const Position& ended, int32_t caller, Threads& out);
  void resume(Thread thread, const Position& ended, Threads& out);
  void scan(const Thread& from, uint8_t byte, Threads& out);
  void plan_next(Position& container);
  void step_container(const Thread& from, uint8_t byte, Threads& out);
  void begin_part(Thread container, uint8_t byte, Threads& out);

  const Grammar* grammar_;
  Threads frames_, entered_;
  UsedTexts texts_;
  int64_t work_ = 0;
};

}  // namespace dragonet::llm::constraint
