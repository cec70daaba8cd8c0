#pragma once

#include "generate/photo_format.h"
#include "text/reply/format.h"

namespace dragonet::llm {

// Counts the bytes of a tree's texts, and any other value as one.
size_t text_bytes(const Tree& tree);

// What a language model knows of text. It is immutable, and its conversations share it.
class ModelText {
 public:
  // `description` is a file's ModelData, and is untrusted.
  static Result<std::shared_ptr<const ModelText>> create(const Tree& description);

  // Its tokenizer, its templates and its photos have been moved out.
  const ModelData& data() const { return data_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const ReplyFormat& format() const { return format_; }
  const PhotoFormat& photos() const { return photos_; }
  // The special tokens that mark thoughts, and with `of_calls` also tool calls. A reply spells these out.
  const Tokens& markers(bool of_calls) const { return of_calls ? all_markers_ : thought_markers_; }
  // Returns whether a prompt of so many bytes is worth tokenizing.
  bool may_fit(size_t bytes) const;
  Status expect_within_context(size_t tokens) const;
  Result<Tokens> text_prompt(std::string_view text) const;
  // The chat's photos have their lasting form.
  Result<Tokens> chat_prompt(const Chat& chat) const;

 private:
  Status expect_short(size_t bytes) const;
  void add_markers(std::initializer_list<std::string_view> texts);

  ModelData data_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::vector<ChatTemplate> templates_;
  ReplyFormat format_;
  PhotoFormat photos_;
  Tokens thought_markers_, all_markers_;
};

}  // namespace dragonet::llm
