#pragma once

#include <optional>

#include "generate/chat_photos.h"
#include "generate/drafter.h"
#include "generate/reply_rules.h"
#include "generate/space_cleaner.h"
#include "generate/stop_strings.h"

namespace dragonet::llm {

// The numbers are the C API's.
enum class StopReason { kNone, kStopToken, kMaxTokens, kContextFull, kCancelled, kStopString };

inline std::span<const std::string_view> names_of(StopReason /*tag*/) {
  static constexpr std::array<std::string_view, 6> kNames = {"none",         "stop_token", "max_new_tokens",
                                                             "context_full", "cancelled",  "stop_string"};
  return kNames;
}

// Statistics of the current reply, or of the last one if it has ended.
struct Report {
  StopReason stop_reason = StopReason::kNone;
  int64_t prompt_tokens = 0;
  int64_t reused_tokens = 0;  // Prompt tokens that were already in the cache.
  int64_t new_tokens = 0;     // A stop token is not counted.
  int64_t passes = 0;         // Forward passes that produced the new tokens. The prompt counts as one.
  int64_t dropped_messages = 0;
  int64_t encoded_photos = 0;  // Photos in the prompt that the conversation had not already encoded.

  void fields(auto& field) {
    field("stop_reason", stop_reason);
    field("prompt_tokens", prompt_tokens);
    field("reused_tokens", reused_tokens);
    field("new_tokens", new_tokens);
    field("passes", passes);
    field("dropped_messages", dropped_messages);
    field("encoded_photos", encoded_photos);
  }
};

// What is known of a program without building its tokenizer.
struct Summary {
  int64_t context = 0;  // 0 if the program is not a language model.
  bool has_chat_template = false;
};
Summary summarize(const Program& program);

// One conversation with a language model: its own cache, and one reply at a time. While one thread writes a reply,
// others may call only the first group of functions.
class LanguageModel {
 public:
  static Result<std::unique_ptr<LanguageModel>> create(const std::shared_ptr<const Program>& program);

  const Tokenizer& tokenizer() const { return text_->tokenizer(); }
  int64_t context() const { return text_->data().context; }
  int64_t vocabulary() const { return decoder_.vocabulary(); }
  Result<Tokens> text_prompt(std::string_view text) const { return text_->text_prompt(text); }
  // `frames` are the chat's photos, as photo_format.h describes.
  Result<Tokens> chat_prompt(Chat chat, Frames frames = {}) const;
  // Parses settings. Any that `given` lacks take the checkpoint's defaults.
  Result<Settings> settings(const Tree& given) const { return settings_from(given, text_->data().defaults); }
  Status expect_within_context(size_t tokens) const { return text_->expect_within_context(tokens); }
  // Makes another conversation over the same weights and tokenizer: an empty one, or the one that was saved to `path`.
  Result<std::unique_ptr<LanguageModel>> conversation(const std::optional<std::string>& path) const;

  // Computes the logits of every token, from an empty cache, and ends any reply. `source` is the encoder's input, if
  // the model has an encoder.
  Status logits(std::span<const Token> tokens, float* all_logits, Interruption* interruption = nullptr,
                std::string_view adapter = {}, std::span<const Token> source = {});
  // Does the same for the `count` tokens of a chat's prompt, with its photos.
  Status chat_logits(Chat chat, Frames frames, size_t count, float* all_logits, Interruption* interruption,
                     std::string_view adapter);
  // These begin a reply, reusing the part of the prompt that is cached. An error leaves the current reply as it was.
  Status start(Tokens prompt, const Settings& settings);
  // The frames are read only during this call.
  Status start_chat(Chat chat, const Settings& settings, Frames frames = {});
  // Generates one token, and returns the whole characters that it completes, which may be none. Returns nullopt once
  // the reply has ended.
  Result<std::optional<ReplyPieces>> next(Interruption* interruption = nullptr);
  // Returns whether `next` may compute a prompt, which takes long.
  bool may_read_prompt() const { return is_in_prompt_ || std::ssize(tokens_) >= context(); }
  void cancel();
  // Discards any half-changed state in a child that was forked while another thread was generating a reply.
  void abandon_reply();
  const Report& report() const { return report_; }
  // Returns the report, with the reply's answer, reasoning, tool calls and message.
  Tree last_reply() const;
  // Returns the messages that were kept of the last chat, followed by the reply. It is empty after a plain text prompt.
  Tree messages() const;
  // Writes the cache and the messages.
  Status save(const std::string& path);

 private:
  Status open(const std::shared_ptr<const Program>& program, std::shared_ptr<const ModelText> text);
  Status begin(FittedChat given, const Settings& settings, const NamedFrames& frames = {});
  // Puts a prompt before the reply's tokens so far.
  void take_prompt(FittedChat given, ChatPhotos photos);
  // Drops more of the chat if that is allowed, and returns whether the reply can go on.
  bool make_room();
  // Runs the encoder on `source_`, unless the state already holds that.
  Status encode_source(Interruption* interruption);
  // Returns the logits of the last token in `tokens_`.
  Result<std::span<float>> run_pass(Interruption* interruption);
  // Takes from `pending_` the text that later tokens cannot change, or all of it if `is_end`.
  std::string take_text(bool is_end);
  std::optional<ReplyPieces> finish(StopReason reason);

  std::shared_ptr<const Program> program_;
  std::shared_ptr<const ModelText> text_;
  Decoder decoder_;
  Sampler sampler_;
  Drafter drafter_;
  std::optional<SpaceCleaner> space_cleaner_;
  StopStrings stops_;
  RuleMaker rule_maker_;
  std::optional<constraint::Matcher> matcher_;
  ReplyReader reader_;
  Chat chat_;
  ChatPhotos photos_;  // The photos in `chat_`.
  Tokens tokens_;      // The prompt and the reply so far. With an encoder, the start tokens take the prompt's place.
  Tokens source_, encoded_;  // The encoder's input for this reply, and the input that it last ran on.
  int64_t min_new_tokens_ = 0, max_new_tokens_ = 0;
  WhenFull when_full_ = WhenFull::kError;
  bool speculates_ = false, finds_calls_ = false;
  bool is_replying_ = false, is_in_prompt_ = false, drops_space_ = false;
  std::string pending_;  // The first bytes of an incomplete UTF-8 character.
  Report report_;
};

}  // namespace dragonet::llm
