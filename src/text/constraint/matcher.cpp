#include "text/constraint/matcher.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace dragonet::llm::constraint {
namespace {

// This much work takes about 50 ms, and only hundreds of overlapping alternatives reach it. Beyond the limit, a mask
// adds only tokens of a single character, which are enough to write any reply.
constexpr int64_t kMostMaskWork = 5'000'000;

void forbid(std::span<const Token> tokens, TokenMask& mask) {
  for (const Token token : tokens) mask[token / 64] &= ~(uint64_t{1} << (token % 64));
}

}  // namespace

Matcher::Matcher(std::shared_ptr<Constraint> constraint, bool drops_space)
    : constraint_(std::move(constraint)),
      vocabulary_(constraint_->vocabulary_.get()),
      parser_(constraint_->grammar_),
      drops_space_(drops_space),
      mask_(empty_mask(*vocabulary_)),
      levels_(Vocabulary::kMostBytes + 1) {
  parser_.enter(constraint_->root_, 0, kNone, threads_);
}

bool Matcher::may_end() const {
  return std::ranges::any_of(threads_, [](const Thread& thread) { return thread.at.phase == Position::Phase::kDone; });
}

bool Matcher::must_end() {
  allowed();
  return !has_next_token_;
}

// Returns whether any thread is left.
bool Matcher::step_level(size_t depth, uint8_t byte) {
  Threads& next = levels_[depth + 1];
  next.clear();
  if (parser_.work() > work_limit_ && depth > 0 && (byte & 0xc0U) != 0x80) return false;
  for (const Thread& thread : levels_[depth]) parser_.step(thread, byte, next);
  return !next.empty();
}

// Allows the tokens at and under `node` that the threads of `depth` can read.
void Matcher::walk(const TokenTrie& trie, int32_t node, size_t depth) {
  for (const Token token : trie.tokens_at(node)) allow(token, mask_);
  const Parser::Mark mark = parser_.mark();
  for (int32_t child = node + 1; child < trie.nodes[node].end; child = trie.nodes[child].end) {
    if (step_level(depth, trie.nodes[child].byte)) walk(trie, child, depth + 1);
    parser_.rewind(mark);
  }
}

// Does the same only under `exits`, which are all under `node`.
void Matcher::walk_to_exits(const TokenTrie& trie, int32_t node, size_t depth, std::span<const int32_t> exits) {
  const Parser::Mark mark = parser_.mark();
  for (int32_t child = node + 1; !exits.empty(); child = trie.nodes[child].end) {
    size_t count = 0;
    while (count < exits.size() && exits[count] < trie.nodes[child].end) ++count;
    if (count == 0) continue;
    if (step_level(depth, trie.nodes[child].byte))
      exits[0] == child ? walk(trie, child, depth + 1) : walk_to_exits(trie, child, depth + 1, exits.first(count));
    parser_.rewind(mark);
    exits = exits.subspan(count);
  }
}

// Removes from a lexeme's mask the tokens after which the lexeme could only become a text that is already used.
void Matcher::remove_used(const TokenTrie& trie, int32_t node, size_t depth, TokenMask& mask) {
  const Parser::Mark mark = parser_.mark();
  const Thread& thread = levels_[depth][0];
  const Lexeme& lexeme = constraint_->grammar_.lexemes[thread.at.lexeme];
  for (int32_t child = node + 1; child < trie.nodes[node].end; child = trie.nodes[child].end) {
    // Nearly all tokens are either not in the mask, or diverge from the used texts here.
    char32_t character = 0;
    const CharacterDecoder::Event event = Scan(thread.at.scan).read(lexeme, trie.nodes[child].byte, character);
    if (event == CharacterDecoder::Event::kRefused) continue;
    if (event == CharacterDecoder::Event::kCharacter && parser_.texts().after(thread.at.used, character) == kNone)
      continue;
    Threads& next = levels_[depth + 1];
    next.clear();
    parser_.step(thread, trie.nodes[child].byte, next);
    if (next.empty() || next[0].at.phase != Position::Phase::kScanning) {
      forbid(trie.tokens_under(child), mask);
    } else if (next[0].at.used != kNone) {
      remove_used(trie, child, depth + 1, mask);
    }
    parser_.rewind(mark);
  }
}

void Matcher::add_tokens_of(const Thread& thread, size_t trie) {
  const TokenTrie& tokens = vocabulary_->tries()[trie];
  const Position& at = thread.at;
  levels_[0] = {thread};
  if (at.phase != Position::Phase::kScanning) return walk(tokens, 0, 0);
  LexemeMasks& masks = constraint_->masks_;
  const std::shared_ptr<const LexemeMask> within = masks.find(at.lexeme, at.scan, thread.caller == kNone, trie);
  if (at.used == kNone || masks.is_endless(at.lexeme)) {
    within->add_to(mask_);
  } else {
    LexemeMask unused = {.many = empty_mask(*vocabulary_)};
    within->add_to(unused.many);
    remove_used(tokens, 0, 0, unused.many);
    unused.add_to(mask_);
  }
  walk_to_exits(tokens, 0, 0, within->exits);
}

// Recomputes the mask for the tokens that start with a space, as if they lacked that space.
void Matcher::add_spaced_tokens() {
  for (const TokenTrie& trie : vocabulary_->tries()) {
    for (int32_t child = 1; child < trie.nodes[0].end; child = trie.nodes[child].end) {
      if (trie.nodes[child].byte != ' ') continue;
      forbid(trie.tokens_under(child), mask_);
      for (const Thread& thread : threads_) {
        levels_[0] = {thread};
        walk(trie, child, 0);
      }
    }
  }
}

const TokenMask& Matcher::allowed() {
  if (std::exchange(is_mask_current_, true)) return mask_;
  work_limit_ = parser_.work() + kMostMaskWork;
  const auto add_texts = [&] {
    std::ranges::fill(mask_, 0);
    for (const Thread& thread : threads_) {
      for (size_t trie = 0; trie < Vocabulary::kTries && thread.at.phase != Position::Phase::kDone; ++trie)
        add_tokens_of(thread, trie);
    }
  };
  if (drops_space_) {
    std::call_once(constraint_->has_spaced_start_, [&] {
      add_texts();
      add_spaced_tokens();
      constraint_->spaced_start_ = mask_;
    });
    mask_ = constraint_->spaced_start_;
  } else {
    add_texts();
  }
  for (const Thread& thread : threads_) {
    if (thread.at.phase == Position::Phase::kBeforeToken)
      allow(constraint_->grammar_.rules[thread.at.rule].token, mask_);
  }
  has_next_token_ = std::ranges::any_of(mask_, std::identity());
  if (may_end()) {
    for (const Token token : vocabulary_->stop_tokens()) allow(token, mask_);
  }
  return mask_;
}

void Matcher::mask(std::span<float> logits) {
  const TokenMask& words = allowed();
  bool has_choice = false;
  for (size_t word = 0; 64 * word < logits.size(); ++word) {
    const std::span<float> part = logits.subspan(64 * word, std::min<size_t>(64, logits.size() - 64 * word));
    const uint64_t bits = word < words.size() ? words[word] : 0;
    if (bits == 0) {
      std::ranges::fill(part, -INFINITY);
      continue;
    }
    for (uint64_t rest = ~bits & (~uint64_t{0} >> (64 - part.size())); rest != 0; rest &= rest - 1)
      part[std::countr_zero(rest)] = -INFINITY;
    has_choice = has_choice || std::ranges::any_of(part, [](float logit) { return logit != -INFINITY; });
  }
  for (size_t i = 0; !has_choice && i < std::min(logits.size(), 64 * words.size()); ++i) {
    if ((words[i / 64] >> (i % 64) & 1U) != 0) logits[i] = 0;
  }
}

Threads Matcher::after(Threads threads, Token token) {
  Threads by_token;
  for (const Thread& thread : threads) parser_.step_token(thread, token, by_token);
  std::string_view bytes = vocabulary_->bytes(token);
  if (bytes.empty()) return by_token;
  if (drops_space_ && bytes[0] == ' ') bytes.remove_prefix(1);
  for (const char byte : bytes) {
    for (const Thread& thread : std::exchange(threads, {})) parser_.step(thread, byte, threads);
  }
  threads.insert(threads.end(), by_token.begin(), by_token.end());
  return threads;
}

Status Matcher::accept(Token token) {
  const Parser::Mark mark = parser_.mark();
  Threads next = after(threads_, token);
  // The mask tries each thread alone. Together they may exceed the parser's thread limit, which can drop the one that
  // survives.
  for (size_t i = 0; next.empty() && i < threads_.size(); ++i) {
    parser_.rewind(mark);
    next = after({threads_[i]}, token);
  }
  DGN_REQUIRE(!next.empty(), "the constraint does not allow token ", token, " here");
  threads_ = std::move(next);
  drops_space_ = is_mask_current_ = false;
  return {};
}

}  // namespace dragonet::llm::constraint
