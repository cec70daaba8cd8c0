// A tokenizer's tokens, arranged for finding those that a grammar allows.
#pragma once

#include "text/grammar/automaton.h"
#include "text/tokenizer.h"

namespace dragonet::llm::constraint {

// Tokens by their bytes. Nodes are in depth-first order, so a node's first child is the next one.
struct TokenTrie {
  struct Node {
    int32_t end;    // The node after its last descendant.
    int32_t first;  // The place in `tokens` of the first that starts with its bytes.
    uint8_t byte;
  };

  std::vector<Node> nodes;  // The root is first, and one that is no part of the trie is last.
  Tokens tokens;

  std::span<const Token> tokens_at(int32_t node) const { return between(node, node + 1); }
  std::span<const Token> tokens_under(int32_t node) const { return between(node, nodes[node].end); }

 private:
  std::span<const Token> between(int32_t a, int32_t b) const {
    return std::span(tokens).subspan(nodes[a].first, nodes[b].first - nodes[a].first);
  }
};

// Immutable.
class Vocabulary {
 public:
  // Tokens are in one trie for each of these counts of characters that they touch at most, and in one for the rest.
  // States that agree for so many characters share their mask of that trie.
  static constexpr std::array<int32_t, 3> kLengths = {8, 16, 32};
  static constexpr size_t kTries = kLengths.size() + 1;
  // This bounds the stack. A longer token is never allowed.
  static constexpr int32_t kMostBytes = 256;

  // `tokenizer` must outlive this. `size` is the count of logits. A stop token ends a reply, and is never a part of it.
  // The special tokens among `spelled` count as their texts.
  Vocabulary(const Tokenizer& tokenizer, int64_t size, Tokens stop_tokens, const Tokens& spelled = {});

  int64_t size() const { return std::ssize(bytes_); }
  const Tokens& stop_tokens() const { return stop_tokens_; }
  // Empty for a token that cannot be a part of a text.
  std::string_view bytes(Token token) const { return token >= 0 && token < size() ? bytes_[token] : ""; }
  // The characters that can be written one at a time.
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
