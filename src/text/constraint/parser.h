// Parses a reply against a grammar, a byte at a time.
#pragma once

#include "text/constraint/text_sets.h"

namespace dragonet::llm::constraint {

// The parser's progress within one rule or lexeme.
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
    kTwoCallers,  // A frame that only joins two callers: its own, and the frame whose index is in `count`.
  };

  Phase phase = Phase::kDone;
  bool is_distinct = false;  // The lexeme's text must differ from those in `used`.
  uint8_t gap = 0;           // The white space since the last punctuation.
  int32_t rule = kNone;
  int32_t depth = 0;     // The number of arrays and objects around the rule.
  int32_t count = 0;     // The parts of the rule that have begun.
  int32_t missing = 0;   // The required keys that are yet to come.
  int32_t next = kNone;  // The rule of the next value, if one may follow.
  // The set of a container's keys or items so far. For a lexeme, the suffixes of those that start with its text.
  int32_t used = kNone;
  // For a container, this is the lexeme of its next key or distinct item, or kNone if none may follow.
  int32_t lexeme = kNone;
  int32_t text = kNone;
  Scan scan;

  bool operator==(const Position&) const = default;
};

// One possible parse of the reply so far. Every thread can be completed, so a reply that has a thread is not a dead
// end.
struct Thread {
  Position at;
  int32_t caller = kNone;  // The frame that resumes when this rule ends.
};

using Threads = std::vector<Thread>;

// Advances threads, and holds the stack frames that they share. Threads at the same position are merged, so nested
// unions take time linear in their depth.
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

  const TextSets& texts() const { return texts_; }
  // `rewind` frees the frames and texts of the threads that were made after `mark`.
  Mark mark() const { return {frames_.size(), texts_.size()}; }
  void rewind(Mark mark);
  // Returns the number of steps and thread comparisons so far, which dominate the time when there are many threads.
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
  TextSets texts_;
  int64_t work_ = 0;
};

}  // namespace dragonet::llm::constraint
