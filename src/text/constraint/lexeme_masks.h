// The set of tokens that stay within a lexeme does not depend on the lexeme's context, so it is computed once and
// cached.
#pragma once

#include <map>
#include <mutex>

#include "text/constraint/scanner.h"
#include "text/constraint/vocabulary.h"

namespace dragonet::llm::constraint {

// A bit for each token.
using TokenMask = std::vector<uint64_t>;
TokenMask empty_mask(const Vocabulary& vocabulary);
inline void allow(Token token, TokenMask& mask) { mask[token / 64] |= uint64_t{1} << (token % 64); }

// The tokens of one trie that one state of a lexeme allows.
struct LexemeMask {
  // The tokens that stay within the lexeme, as a list or as a bit mask, whichever is smaller.
  Tokens few;
  TokenMask many;
  // The shallowest trie nodes at which the lexeme may end, in order. The parser decides on the tokens under them.
  std::vector<int32_t> exits;

  void add_to(TokenMask& mask) const;
};

// A thread-safe cache of the masks of a grammar's lexemes.
class LexemeMasks {
 public:
  // Both must outlive this.
  LexemeMasks(const Grammar& grammar, const Vocabulary& vocabulary)
      : grammar_(grammar), vocabulary_(vocabulary), outlooks_(grammar.lexemes.size()) {}

  // `is_last` means that the reply ends with the lexeme.
  std::shared_ptr<const LexemeMask> find(int32_t lexeme, Scan scan, bool is_last, size_t trie);
  // Returns whether every text of the lexeme can be extended, in which case an unused text always remains.
  bool is_endless(int32_t lexeme);

 private:
  // Summarizes what an automaton's state can reach within a given number of characters.
  struct Horizon {
    uint64_t hash;  // Equal for states that allow the same tokens up to that length, ignoring length limits.
    int32_t room;   // With room for this many characters, the lexeme's length limit refuses none of those tokens.
  };
  struct Outlook {
    std::vector<std::vector<Horizon>> horizons;  // Indexed like Vocabulary::kLengths, and then by state.
    int32_t farthest = 0;                        // The greatest State::distance.
    bool is_endless = true;
  };
  using Key = std::array<uint64_t, 4>;

  const Outlook& outlook(int32_t lexeme);

  const Grammar& grammar_;
  const Vocabulary& vocabulary_;
  std::mutex mutex_;
  std::vector<Outlook> outlooks_;
  std::map<Key, std::shared_ptr<const LexemeMask>> masks_;
  size_t bytes_ = 0;
};

}  // namespace dragonet::llm::constraint
