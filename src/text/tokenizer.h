#pragma once

#include <memory>
#include <unordered_map>

#include "text/normalizer.h"

namespace dragonet::llm {

// A text, with a flag for each character that a user wrote. Such a character is never part of a special token.
struct Prompt {
  std::u32string text;
  std::vector<bool> is_quoted;

  void add(std::u32string_view more, bool quoted) {
    text += more;
    is_quoted.resize(text.size(), quoted);
  }
};

// Byte-pair encoding, WordPiece or Unigram, with the results of the `tokenizers` library. Immutable.
class Tokenizer {
 public:
  // `data` is untrusted.
  static Result<std::shared_ptr<const Tokenizer>> create(TokenizerData data);
  explicit Tokenizer(TokenizerData data) : data_(std::move(data)), normalizer_(data_.composition) {}

  int64_t size() const { return std::ssize(data_.pieces); }
  Result<Tokens> encode(const Prompt& prompt) const;
  // Special tokens in the text are recognised. `adds_special_tokens` also adds the model's prefix and suffix tokens.
  Result<Tokens> encode(std::string_view text, bool adds_special_tokens = true) const;
  Result<std::string> decode(std::span<const Token> tokens) const;
  // Returns the bytes that a token adds to a reply. They are empty if the token is beyond the vocabulary, or is special
  // and not in `visible_specials`.
  std::string_view reply_bytes(Token token, std::span<const Token> visible_specials = {}) const;
  // `token` is within the vocabulary.
  std::string_view piece(Token token) const { return data_.pieces[token]; }
  // Whether encoding adds a space at the start of a text.
  bool adds_space() const { return adds_space_; }
  // The special tokens that start and end a plain text.
  const Tokens& prefix() const { return data_.prefix; }
  const Tokens& suffix() const { return data_.suffix; }

 private:
  struct Merge {
    int32_t rank;
    Token result;
  };
  struct Added {
    std::u32string text;
    AddedToken token;
  };

  // Added tokens by their first character, longest first.
  using AddedTokens = std::unordered_map<char32_t, std::vector<Added>>;
  // The state of encoding one prompt.
  struct Job {
    const Prompt& prompt;
    bool has_quotes;
    Tokens tokens;
  };

  Status validate_data() const;
  Status index_added();
  Status index_pieces();
  const Added* added_at(const Job& job, std::u32string_view text, size_t at, bool is_normal) const;
  Status encode_around_added(Job& job, std::u32string_view text, bool is_first, bool is_normal) const;
  Status encode_stretch(Job& job, std::u32string_view text, bool is_first, bool is_normal) const;
  Status encode_words(Job& job, std::u32string_view text, bool is_first) const;

  // These are in word_models.cpp.
  void encode_word(Job& job, std::u32string_view word) const;
  Token find_piece(const Job& job, std::string_view bytes) const;
  Tokens symbols_of(std::u32string_view word) const;
  void merge(Tokens symbols, Tokens& tokens) const;
  bool add_longest_pieces(Job& job, std::string_view word) const;
  void add_likeliest_pieces(Job& job, std::string_view word) const;
  void add_unknown(Job& job, std::string_view bytes) const;
  static uint64_t pair_key(Token left, Token right) {
    return static_cast<uint64_t>(left) << 32U | static_cast<uint32_t>(right);
  }

  TokenizerData data_;
  Normalizer normalizer_;
  std::unordered_map<std::string_view, Token> by_piece_;
  std::unordered_map<uint64_t, Merge> merges_;  // Keyed by `pair_key` of the two tokens.
  AddedTokens added_, normal_added_;            // The tokens that are matched before normalising, and after.
  size_t longest_piece_ = 0;
  double unknown_score_ = 0;
  bool adds_space_ = false;
  std::vector<bool> is_special_;
};

}  // namespace dragonet::llm
