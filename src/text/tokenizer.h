#pragma once

#include <memory>
#include <unordered_map>

#include "text/unicode.h"

namespace dragonet::llm {

// A text, and for each of its characters whether it is a user's, and so no part of a special token.
struct Prompt {
  std::u32string text;
  std::vector<bool> is_quoted;

  void add(std::u32string_view more, bool quoted) {
    text += more;
    is_quoted.resize(text.size(), quoted);
  }
};

// Byte-pair encoding, of bytes or in SentencePiece's manner. Immutable.
class Tokenizer {
 public:
  // `data` is untrusted.
  static Result<std::shared_ptr<const Tokenizer>> create(TokenizerData data);
  explicit Tokenizer(TokenizerData data) : data_(std::move(data)), compose_(data_.composition) {}

  int64_t size() const { return std::ssize(data_.pieces); }
  Result<Tokens> encode(const Prompt& prompt) const;
  // Special tokens are recognised. With `adds_special_tokens`, it has whatever the model wants a text to start with.
  Result<Tokens> encode(std::string_view text, bool adds_special_tokens = true) const;
  Result<std::string> decode(std::span<const Token> tokens) const;
  // The bytes that a token adds to a reply: none if it is special and not among `spelled`, or beyond the vocabulary.
  std::string_view reply_bytes(Token token, std::span<const Token> spelled = {}) const;
  // `token` is within the vocabulary.
  std::string_view piece(Token token) const { return data_.pieces[token]; }
  // Whether a text's first token has a space that the text lacks.
  bool adds_space() const { return data_.leading_space != LeadingSpace::kNone; }

 private:
  struct Merge {
    int32_t rank;
    Token result;
  };
  struct Added {
    std::u32string text;
    AddedToken token;
  };

  Status index();
  const Added* added_at(const Prompt& prompt, size_t at) const;
  Status encode_stretch(std::u32string_view text, bool is_first, Tokens& tokens) const;
  Tokens symbols_of(std::u32string_view word) const;
  void merge(Tokens symbols, Tokens& tokens) const;

  TokenizerData data_;
  Composer compose_;
  std::unordered_map<std::string_view, Token> by_piece_;
  std::unordered_map<uint64_t, Merge> merges_;              // By their two tokens.
  std::unordered_map<char32_t, std::vector<Added>> added_;  // By their first character, longest first.
  std::vector<bool> is_special_;
};

}  // namespace dragonet::llm
