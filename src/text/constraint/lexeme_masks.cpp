#include "text/constraint/lexeme_masks.h"

#include <algorithm>
#include <bit>

namespace dragonet::llm::constraint {
namespace {

// This is about 800 masks of a large vocabulary. A usual schema needs a few dozen.
constexpr size_t kMostMaskBytes = size_t{16} << 20U;

uint64_t mixed(uint64_t hash, uint64_t value) {
  hash = (hash ^ value) * 0x9e3779b97f4a7c15;
  hash = (hash ^ hash >> 32U) * 0xd6e8feb86659fd93;
  return hash ^ hash >> 29U;
}

LexemeMask scan_tokens(const Lexeme& lexeme, const Scan& start, bool is_last, const TokenTrie& trie) {
  using Event = Spelling::Event;
  struct Level {
    Scan scan;
    int32_t end;
  };
  std::array<Level, Vocabulary::kMostBytes + 1> path;
  path[0] = {start, trie.nodes[0].end};
  LexemeMask result;
  size_t depth = 0;
  int32_t exit_end = 0;
  for (int32_t node = 1; node < path[0].end;) {
    while (path[depth].end <= node) --depth;
    const int32_t end = trie.nodes[node].end;
    Scan scan = path[depth].scan;
    char32_t character = 0;
    const Event event = scan.read(lexeme, trie.nodes[node].byte, character);
    const bool may_end = lexeme.is_quoted
                             ? event == Event::kClosed
                             : !is_last && event == Event::kCharacter && lexeme.automaton[scan.state].accepts();
    if (may_end && node >= exit_end) {
      result.exits.push_back(node);
      exit_end = end;
    }
    if (event == Event::kRefused || event == Event::kClosed) {
      node = end;
      continue;
    }
    for (const Token token : trie.tokens_at(node)) result.few.push_back(token);
    path[++depth] = {scan, end};
    ++node;
  }
  return result;
}

}  // namespace

TokenMask empty_mask(const Vocabulary& vocabulary) { return TokenMask((vocabulary.size() + 63) / 64); }

void LexemeMask::add_to(TokenMask& mask) const {
  for (const Token token : few) allow(token, mask);
  for (size_t i = 0; i < many.size(); ++i) mask[i] |= many[i];
}

// The long run of `.{0,500}` has 500 states, and all but the last few get one hash.
const LexemeMasks::Outlook& LexemeMasks::outlook(int32_t lexeme) {
  Outlook& result = outlooks_[lexeme];
  if (!result.hashes.empty()) return result;
  const Automaton& states = grammar_.lexemes[lexeme].automaton;
  Outlook shorter = {std::vector<uint64_t>(states.size()), std::vector<int32_t>(states.size())};
  Outlook longer = shorter;
  for (int32_t length = 0; length <= Vocabulary::kShortCharacters; ++length, std::swap(shorter, longer)) {
    for (size_t i = 0; i < states.size(); ++i) {
      longer.hashes[i] = states[i].accepts() ? 1 : 2;
      longer.rooms[i] = states[i].distance;
      for (const Edge& edge : std::span(states[i].edges).first(length > 0 ? states[i].edges.size() : 0)) {
        const uint64_t range = uint64_t{edge.first} << 32U | edge.last;
        longer.hashes[i] = mixed(mixed(longer.hashes[i], range << 4U), shorter.hashes[edge.target]);
        longer.rooms[i] = std::max(longer.rooms[i], shorter.rooms[edge.target] + 1);
      }
    }
  }
  for (const State& state : states) {
    shorter.farthest = std::max(shorter.farthest, state.distance);
    if (state.edges.empty() || grammar_.lexemes[lexeme].most_length != kUnlimited) shorter.is_endless = false;
  }
  return result = std::move(shorter);
}

bool LexemeMasks::is_endless(int32_t lexeme) {
  const std::scoped_lock lock(mutex_);
  return outlook(lexeme).is_endless;
}

std::shared_ptr<const LexemeMask> LexemeMasks::find(int32_t lexeme, Scan scan, bool is_last, size_t trie) {
  const std::scoped_lock lock(mutex_);
  const Lexeme& read = grammar_.lexemes[lexeme];
  const Outlook& known = outlook(lexeme);
  const bool is_short = trie == 0;
  if (scan.room >= (is_short ? known.rooms[scan.state] : known.farthest + Vocabulary::kMostBytes))
    scan.room = kUnlimited;
  // All strings with no pattern have the same one state, whatever their limits on length.
  const bool goes_by_hash = (is_short && scan.room == kUnlimited) || read.automaton.size() == 1;
  const uint64_t kind = (goes_by_hash ? 1U : 0U) | (read.is_quoted ? 2U : (is_last ? 4U : 0U)) | trie << 3U;
  const Key key = {goes_by_hash ? known.hashes[scan.state] : static_cast<uint64_t>(lexeme) << 32U | scan.state, kind,
                   static_cast<uint64_t>(scan.room), std::bit_cast<uint64_t>(scan.spelling)};
  if (const auto found = masks_.find(key); found != masks_.end()) return found->second;

  LexemeMask mask = scan_tokens(read, scan, is_last, vocabulary_.tries()[trie]);
  if (std::ssize(mask.few) > vocabulary_.size() / 32) {
    mask.many = empty_mask(vocabulary_);
    for (const Token token : mask.few) allow(token, mask.many);
    mask.few = Tokens();
  }
  const size_t bytes = 200 + 8 * mask.many.size() + 4 * (mask.few.capacity() + mask.exits.capacity());
  if ((bytes_ += bytes) > kMostMaskBytes) {
    masks_.clear();
    bytes_ = bytes;
  }
  return masks_[key] = std::make_shared<const LexemeMask>(std::move(mask));
}

}  // namespace dragonet::llm::constraint
