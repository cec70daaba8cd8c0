#pragma once

#include "generate/photo_format.h"
#include "text/reply/format.h"

namespace dragonet::llm {

// Counts the bytes of a tree's strings and keys. Any other value counts as one byte.
size_t text_bytes(const Tree& tree);

// A language model's tokenizer, chat templates and formats. It is immutable, and the model's conversations share it.
class ModelText {
 public:
  // `description` is a file's ModelData, and is untrusted.
  static Result<std::shared_ptr<const ModelText>> create(const Tree& description);

  // The tokenizer, the templates and the photo data have been moved out of the result.
  const ModelData& data() const { return data_; }
  const Tokenizer& tokenizer() const { return *tokenizer_; }
  const ReplyFormat& format() const { return format_; }
  const PhotoFormat& photos() const { return photos_; }
  // Returns the special tokens that mark reasoning, and with `of_calls` also tool calls. Unlike other special tokens,
  // these are decoded as text in a reply.
  const Tokens& markers(bool of_calls) const { return of_calls ? all_markers_ : thought_markers_; }
  // Returns whether a prompt of this size could fit the context, and so is worth tokenizing.
  bool may_fit(size_t bytes) const;
  Status expect_within_context(size_t tokens) const;
  Result<Tokens> text_prompt(std::string_view text) const;
  // Applies the chat template, but does not expand photos or tokenize.
  Result<Prompt> render(const Chat& chat) const;
  // The chat's photos must be in their stored form (see photo_format.h).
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
