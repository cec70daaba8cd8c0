// A tokenizer's tokens, arranged for finding those that a grammar allows.
#pragma once

#include "text/grammar/automaton.h"
#include "text/tokenizer.h"

namespace dragonet::llm::constraint {

// A trie of tokens by their bytes. Nodes are in depth-first order, so a node's first child directly follows it.
struct TokenTrie {
  struct Node {
    int32_t end;    // The node after its last descendant.
    int32_t first;  // The index in `tokens` of the first token that starts with this node's bytes.
    uint8_t byte;
  };

  std::vector<Node> nodes;  // The root is first, and a sentinel is last.
  Tokens tokens;

  std::span<const Token> tokens_at(int32_t node) const { return between(node, node + 1); }
  std::span<const Token> tokens_under(int32_t node) const { return between(node, nodes[node].end); }

 private:
  std::span<const Token> between(int32_t a, int32_t b) const {
    return std::span(tokens).subspan(nodes[a].first, nodes[b].first - nodes[a].first);
  }
};

// The tries of a tokenizer's tokens. It is immutable.
class Vocabulary {
 public:
  // Tokens are grouped by how many characters they touch: one trie for each of these maximum lengths, and one for
  // longer tokens. States that agree for that many characters share their mask of that trie.
  static constexpr std::array<int32_t, 3> kLengths = {8, 16, 32};
  static constexpr size_t kTries = kLengths.size() + 1;
  // This bounds the stack. A longer token is never allowed.
  static constexpr int32_t kMostBytes = 256;

  // `tokenizer` must outlive this. `size` is the number of logits. A stop token ends a reply, and is never part of it.
  // The special tokens in `visible_specials` are treated as ordinary text.
  Vocabulary(const Tokenizer& tokenizer, int64_t size, Tokens stop_tokens, const Tokens& visible_specials = {});

  int64_t size() const { return std::ssize(bytes_); }
  const Tokens& stop_tokens() const { return stop_tokens_; }
  // Returns a token's bytes, which are empty if the token cannot be part of a text.
  std::string_view bytes(Token token) const { return token >= 0 && token < size() ? bytes_[token] : ""; }
  // Returns the characters that the model can write one at a time.
  const CharacterSet& alphabet() const { return alphabet_; }
  const std::array<TokenTrie, kTries>& tries() const { return tries_; }

 private:
  void find_alphabet();
  TokenTrie trie_of(Tokens tokens) const;

  std::vector<std::string_view> bytes_;
  Tokens stop_tokens_;
  CharacterSet alphabet_;
  std::array<TokenTrie, kTries> tries_;
};

}  // namespace dragonet::llm::constraint
