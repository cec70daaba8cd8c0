#pragma once

#include <optional>

#include "generate/decoder.h"
#include "generate/drafter.h"
#include "generate/settings.h"
#include "generate/stop_strings.h"
#include "text/chat/chat.h"

namespace dragonet::llm {

// The numbers are the C API's.
enum class StopReason { kNone, kStopToken, kMaxTokens, kContextFull, kCancelled, kStopString };

inline std::span<const std::string_view> names_of(StopReason /*tag*/) {
  static constexpr std::array<std::string_view, 6> kNames = {"none",         "stop_token", "max_new_tokens",
                                                             "context_full", "cancelled",  "stop_string"};
  return kNames;
}

// Of the reply in hand, or the last.
struct Report {
  StopReason stop_reason = StopReason::kNone;
  int64_t prompt_tokens = 0;
  int64_t reused_tokens = 0;  // Those of the prompt that were in the cache already.
  int64_t new_tokens = 0;     // Without a stop token.
  int64_t passes = 0;         // Through the model, that gave those. The prompt counts as one.

  void fields(auto& field) {
    field("stop_reason", stop_reason);
    field("prompt_tokens", prompt_tokens);
    field("reused_tokens", reused_tokens);
    field("new_tokens", new_tokens);
    field("passes", passes);
  }
};

// What is known of a program without building its tokenizer.
struct Summary {
  int64_t context = 0;  // 0 if it is no language model.
  bool has_chat_template = false;
};
Summary summarize(const Program& program);

// One conversation with a language model: its own cache, and one reply at a time. Only its const functions may be
// called from several threads at once.
class LanguageModel {
 public:
  static Result<std::unique_ptr<LanguageModel>> create(const std::shared_ptr<const Program>& program);

  const Tokenizer& tokenizer() const { return *tokenizer_; }
  int64_t context() const { return data_.context; }
  int64_t vocabulary() const { return decoder_.vocabulary(); }
  Result<Tokens> text_prompt(std::string_view text) const;
  Result<Tokens> chat_prompt(const Chat& chat) const;
  // Those that `given` lacks are the checkpoint's.
  Result<Settings> settings(const Tree& given) const { return settings_from(given, data_.defaults); }
  Status expect_within_context(size_t tokens) const;

  // Of each token, from an empty cache. It ends any reply.
  Status logits(std::span<const Token> tokens, float* all_logits, Interruption* interruption = nullptr);
  // Begins a reply, and keeps what the cache has of its prompt.
  Status start(Tokens prompt, const Settings& settings);
  // The whole characters that one more token gives, which may be none. Nothing, once the reply has ended.
  Result<std::optional<std::string>> next(Interruption* interruption = nullptr);
  void cancel();
  // In a child that was forked while another thread wrote a reply, forgets all that the thread may have half changed.
  void abandon_reply();
  const Report& report() const { return report_; }

 private:
  Status open(const std::shared_ptr<const Program>& program);
  Status expect_short(size_t bytes) const;
  // Nothing, if the reply is free.
  Result<std::optional<constraint::Matcher>> matcher_for(const Settings& settings, bool drops_space);
  // Gives the logits of the last of `tokens_`.
  Result<std::span<float>> run_pass(Interruption* interruption);

  ModelData data_;
  std::shared_ptr<const Tokenizer> tokenizer_;
  std::vector<ChatTemplate> templates_;
  Decoder decoder_;
  Sampler sampler_;
  Drafter drafter_;
  StopStrings stops_;
  std::optional<constraint::Constraints> constraints_;
  std::optional<constraint::Matcher> matcher_;
  bool speculates_ = false;
  Tokens tokens_;  // The prompt and the reply so far.
  int64_t max_new_tokens_ = 0;
  bool is_replying_ = false, drops_space_ = false;
  std::string pending_;  // The first bytes of a character.
  Report report_;
};

}  // namespace dragonet::llm
