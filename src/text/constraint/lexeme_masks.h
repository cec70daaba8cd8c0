// Which tokens stay within a lexeme does not depend on what is around that, so it is worked out once and kept.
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

// What one state of a lexeme makes of the tokens of one trie.
struct LexemeMask {
  // The tokens that stay within the lexeme are in one of these two, whichever is smaller.
  Tokens few;
  TokenMask many;
  // The first nodes at which the lexeme may end, in order. The parser decides on the tokens under them.
  std::vector<int32_t> exits;

  void add_to(TokenMask& mask) const;
};

// Any thread may use it.
class LexemeMasks {
 public:
  // Both must outlive this.
  LexemeMasks(const Grammar& grammar, const Vocabulary& vocabulary)
      : grammar_(grammar), vocabulary_(vocabulary), outlooks_(grammar.lexemes.size()) {}

  // `is_last` means that the reply ends with the lexeme.
  std::shared_ptr<const LexemeMask> find(int32_t lexeme, Scan scan, bool is_last, size_t trie);
  // Returns whether every text of the lexeme can be made longer, so that used texts never leave it without one.
  bool is_endless(int32_t lexeme);

 private:
  // What a state leads to within some count of characters.
  struct Horizon {
    uint64_t hash;  // The same for states that treat all tokens up to that length alike, given room.
    int32_t room;   // With this much room, the lexeme's limit on length refuses none of them.
  };
  struct Outlook {
    std::vector<std::vector<Horizon>> horizons;  // For each of the vocabulary's lengths, and each state.
    int32_t farthest = 0;                        // The greatest distance.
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
