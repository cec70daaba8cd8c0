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
  using Event = CharacterDecoder::Event;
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

// Hashing lets states share masks: `.{0,500}` has 500 states, and all but the last few get the same hash.
const LexemeMasks::Outlook& LexemeMasks::outlook(int32_t lexeme) {
  Outlook& result = outlooks_[lexeme];
  if (!result.horizons.empty()) return result;
  const Automaton& states = grammar_.lexemes[lexeme].automaton;
  std::vector<Horizon> own;
  for (const State& state : states) {
    own.push_back({state.accepts() ? 1U : 2U, state.distance});
    result.farthest = std::max(result.farthest, state.distance);
    if (state.edges.empty() || grammar_.lexemes[lexeme].most_length != kUnlimited) result.is_endless = false;
  }
  std::vector<Horizon> longer = own;
  for (int32_t length = 1; length <= Vocabulary::kLengths.back(); ++length) {
    const std::vector<Horizon> shorter = std::exchange(longer, own);
    for (size_t i = 0; i < states.size(); ++i) {
      for (const Edge& edge : states[i].edges) {
        const uint64_t range = uint64_t{edge.first} << 32U | edge.last;
        longer[i].hash = mixed(mixed(longer[i].hash, range << 4U), shorter[edge.target].hash);
        longer[i].room = std::max(longer[i].room, shorter[edge.target].room + 1);
      }
    }
    if (length == Vocabulary::kLengths[result.horizons.size()]) result.horizons.push_back(longer);
  }
  return result;
}

bool LexemeMasks::is_endless(int32_t lexeme) {
  const std::scoped_lock lock(mutex_);
  return outlook(lexeme).is_endless;
}

std::shared_ptr<const LexemeMask> LexemeMasks::find(int32_t lexeme, Scan scan, bool is_last, size_t trie) {
  const std::scoped_lock lock(mutex_);
  const Lexeme& read = grammar_.lexemes[lexeme];
  const Outlook& known = outlook(lexeme);
  const bool is_short = trie < known.horizons.size();
  const Horizon& horizon = known.horizons[is_short ? trie : 0][scan.state];
  if (scan.room >= (is_short ? horizon.room : known.farthest + Vocabulary::kMostBytes)) scan.room = kUnlimited;
  // All strings without a pattern have the same single state, whatever their length limits.
  const bool goes_by_hash = (is_short && scan.room == kUnlimited) || read.automaton.size() == 1;
  const uint64_t kind = (goes_by_hash ? 1U : 0U) | (read.is_quoted ? 2U : (is_last ? 4U : 0U)) | trie << 3U;
  const Key key = {goes_by_hash ? horizon.hash : static_cast<uint64_t>(lexeme) << 32U | scan.state, kind,
                   static_cast<uint64_t>(scan.room), std::bit_cast<uint64_t>(scan.decoder)};
  if (const auto found = masks_.find(key); found != masks_.end()) return found->second;

  LexemeMask mask = scan_tokens(read, scan, is_last, vocabulary_.tries()[trie]);
  if (std::ssize(mask.few) > vocabulary_.size() / 32) {
    mask.many = empty_mask(vocabulary_);
    for (const Token token : mask.few) allow(token, mask.many);
    mask.few = Tokens();
  }
  const size_t bytes = 200 + 8 * mask.many.size() + 4 * (mask.few.capacity() + mask.exits.capacity());
  bytes_ += bytes;
  if (bytes_ > kMostMaskBytes) {
    masks_.clear();
    bytes_ = bytes;
  }
  return masks_[key] = std::make_shared<const LexemeMask>(std::move(mask));
}

}  // namespace dragonet::llm::constraint
