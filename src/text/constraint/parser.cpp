#include "text/constraint/parser.h"

#include <algorithm>

#include "base/limits.h"

namespace dragonet::llm::constraint {
namespace {

using Phase = Position::Phase;

// Dropping a thread only removes a choice from the model, since the other threads can still be completed.
constexpr size_t kMostThreads = 2 * kMaxAlternatives;
constexpr uint8_t kFullGap = 255;

// A gap is one space, or a newline and an indent of at most four characters for each level. Returns the new gap, or 0
// if `byte` cannot be added.
uint8_t widened_gap(const Position& at, uint8_t byte) {
  if (at.gap == 0) return byte == ' ' ? kFullGap : (byte == '\n' ? 1 : 0);
  return (byte == ' ' || byte == '\t') && at.gap <= std::min(4 * (at.depth + 1), 64) ? at.gap + 1 : 0;
}

// From this depth on, a reply has only what its schema requires, so that it ends and can be parsed.
bool must_end(int32_t depth) { return depth >= kMaxConstraintDepth; }

}  // namespace

void Parser::rewind(Mark mark) {
  frames_.resize(mark.frames);
  texts_.shrink(mark.texts);
}

int32_t Parser::push(const Thread& frame) {
  frames_.push_back(frame);
  return static_cast<int32_t>(frames_.size() - 1);
}

void Parser::add(const Thread& thread, Threads& out) {
  work_ += 1 + std::ssize(out);
  for (Thread& other : out) {
    if (other.at != thread.at) continue;
    if (other.caller != thread.caller)
      other.caller = push({{.phase = Phase::kTwoCallers, .count = thread.caller}, other.caller});
    return;
  }
  if (out.size() < kMostThreads) out.push_back(thread);
}

void Parser::enter(RuleId id, int32_t depth, int32_t caller, Threads& out) {
  const Rule& rule = grammar_->rules[id];
  switch (rule.kind) {
    case Rule::Kind::kChoice:
      for (const RuleId part : rule.parts) {
        if (!must_end(depth) || grammar_->rules[part].height < rule.height) enter(part, depth, caller, out);
      }
      return;
    case Rule::Kind::kSequence: return resume({{.phase = Phase::kInSequence, .rule = id}, caller}, {}, out);
    case Rule::Kind::kToken: return add({{.phase = Phase::kBeforeToken, .rule = id}, caller}, out);
    case Rule::Kind::kText: {
      const Lexeme& lexeme = grammar_->lexemes[rule.lexeme];
      const Position at = {.phase = Phase::kScanning, .lexeme = rule.lexeme, .scan = Scan::start(lexeme)};
      add({at, caller}, out);
      if (!lexeme.is_quoted && lexeme.automaton[0].accepts()) leave(at, caller, out);
      return;
    }
    default: add({{.phase = Phase::kBeforeBracket, .rule = id, .depth = depth, .missing = rule.required}, caller}, out);
  }
}

void Parser::leave(const Position& ended, int32_t caller, Threads& out) {
  for (; caller != kNone && frames_[caller].at.phase == Phase::kTwoCallers; caller = frames_[caller].caller)
    leave(ended, frames_[caller].at.count, out);
  caller == kNone ? add({}, out) : resume(frames_[caller], ended, out);
}

void Parser::resume(Thread thread, const Position& ended, Threads& out) {
  Position& at = thread.at;
  const Rule& rule = grammar_->rules[at.rule];
  if (at.phase == Phase::kInSequence) {
    if (rule.parts.empty()) return leave(at, thread.caller, out);
    const RuleId part = rule.parts[at.count++];
    return enter(part, 0, at.count == std::ssize(rule.parts) ? thread.caller : push(thread), out);
  }
  if (ended.is_distinct) at.used = texts_.insert(at.used, ended.text);
  if (at.phase == Phase::kAfterKey) {
    const int32_t label = grammar_->lexemes[ended.lexeme].automaton[ended.scan.state].label;
    if (label < rule.required) --at.missing;
    at.next = rule.parts[label];
  }
  if (ended.is_distinct) plan_next(at);
  add(thread, out);
}

// Chooses the lexeme of the next key or distinct item, so that a comma is allowed only if one is left.
void Parser::plan_next(Position& container) {
  const Rule& rule = grammar_->rules[container.rule];
  const bool takes_least = must_end(container.depth);
  int32_t id = rule.lexeme;
  if (container.missing > 0) {
    // Undeclared keys are allowed only after the required keys. Otherwise, a model that misspells a key would never
    // finish.
    id = takes_least || rule.most - container.count <= container.missing ? rule.required_keys : rule.declared_keys;
  } else if (container.count >= (takes_least ? rule.least : rule.most)) {
    id = kNone;
  } else if (takes_least && rule.kind == Rule::Kind::kObject) {
    id = rule.lower_keys;
  }
  const Lexeme* lexeme = id != kNone ? &grammar_->lexemes[id] : nullptr;
  const bool has_more =
      lexeme != nullptr && lexeme->is_possible() && texts_.has_unused(*lexeme, Scan::start(*lexeme), container.used);
  container.lexeme = has_more ? id : kNone;
}

void Parser::scan(const Thread& from, uint8_t byte, Threads& out) {
  using Event = CharacterDecoder::Event;
  const Lexeme& lexeme = grammar_->lexemes[from.at.lexeme];
  Scan moved = from.at.scan;
  char32_t character = 0;
  const Event event = moved.read(lexeme, byte, character);
  if (event == Event::kRefused) return;
  Thread thread = from;
  Position& at = thread.at;
  at.scan = moved;
  if (event == Event::kCharacter && at.is_distinct) {
    at.used = texts_.after(at.used, character);
    at.text = texts_.append(at.text, character);
  }
  if (event != Event::kClosed && texts_.has_unused(lexeme, at.scan, at.used)) add(thread, out);
  const bool may_end = lexeme.is_quoted ? event == Event::kClosed
                                        : event == Event::kCharacter && lexeme.automaton[at.scan.state].accepts();
  if (may_end && !texts_.has_empty_text(at.used)) leave(at, thread.caller, out);
}

// Starts a key, a value or an item with its first byte.
void Parser::begin_part(Thread container, uint8_t byte, Threads& out) {
  Position& at = container.at;
  const Rule& rule = grammar_->rules[at.rule];
  const bool is_value = at.phase == Phase::kAfterColon;
  at.gap = 0;
  at.phase = is_value || rule.kind == Rule::Kind::kArray ? Phase::kAfterValue : Phase::kAfterKey;
  if (!is_value) ++at.count;
  if (!is_value && rule.lexeme != kNone) {
    const Scan start = Scan::start(grammar_->lexemes[at.lexeme]);
    const Position text = {
        .phase = Phase::kScanning, .is_distinct = true, .used = at.used, .lexeme = at.lexeme, .scan = start};
    return scan({text, push(container)}, byte, out);
  }
  const RuleId part = is_value ? at.next : rule.parts[std::min<size_t>(at.count, rule.parts.size()) - 1];
  // A JSON value is never empty, and its first byte starts no nested value, so `entered_` is not reused during this
  // loop.
  entered_.clear();
  enter(part, at.depth + 1, push(container), entered_);
  for (const Thread& thread : entered_) step(thread, byte, out);
}

void Parser::step_container(const Thread& from, uint8_t byte, Threads& out) {
  const Position& at = from.at;
  const Rule& rule = grammar_->rules[at.rule];
  const bool is_array = rule.kind == Rule::Kind::kArray;
  const auto go_to = [&](Phase phase, uint8_t gap = 0) {
    Thread thread = from;
    thread.at.phase = phase;
    thread.at.gap = gap;
    if (at.phase == Phase::kBeforeBracket && rule.lexeme != kNone) plan_next(thread.at);
    add(thread, out);
  };
  if (at.phase == Phase::kBeforeBracket || at.phase == Phase::kAfterKey) {
    if (at.phase == Phase::kBeforeBracket && byte == (is_array ? u8'[' : u8'{')) go_to(Phase::kAfterBracket);
    if (at.phase == Phase::kAfterKey && byte == ':') go_to(Phase::kAfterColon);
    return;
  }
  const bool is_between_parts = at.phase == Phase::kAfterBracket || at.phase == Phase::kAfterValue;
  const bool may_close = is_between_parts && at.missing == 0 && at.count >= rule.least;
  const bool has_room =
      rule.lexeme != kNone ? at.lexeme != kNone : at.count < (must_end(at.depth) ? rule.least : rule.most);
  if (const uint8_t gap = widened_gap(at, byte); gap != 0) {
    if (at.phase != Phase::kAfterValue || may_close) go_to(at.phase, gap);
  } else if (byte == (is_array ? u8']' : u8'}')) {
    if (may_close) leave({}, from.caller, out);
  } else if (at.phase == Phase::kAfterValue) {
    if (byte == ',' && at.gap == 0 && has_room) go_to(Phase::kAfterComma);
  } else if (has_room || at.phase == Phase::kAfterColon) {
    constexpr std::string_view kStarts = "\"{[-0123456789tfn";
    if (kStarts.find(static_cast<char>(byte)) != std::string_view::npos) begin_part(from, byte, out);
  }
}

void Parser::step(const Thread& thread, uint8_t byte, Threads& out) {
  ++work_;
  if (thread.at.phase == Phase::kScanning) scan(thread, byte, out);
  if (thread.at.phase >= Phase::kBeforeBracket) step_container(thread, byte, out);
}

void Parser::step_token(const Thread& thread, Token token, Threads& out) {
  if (thread.at.phase == Phase::kBeforeToken && grammar_->rules[thread.at.rule].token == token)
    leave({}, thread.caller, out);
}

}  // namespace dragonet::llm::constraint
