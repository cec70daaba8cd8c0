// What a speech model's file holds as its `task`. Its methods are those of generate/schema.h, and `encode` takes one
// window of a spectrogram as float32[1, bands, frames]. The tokens follow Whisper's scheme.
#pragma once

#include "base/tensor.h"
#include "base/tree.h"
#include "media/audio/log_mel.h"
#include "text/schema.h"

namespace dragonet::speech {

using llm::Token;
using llm::Tokens;

inline constexpr Token kNoToken = -1;

struct Language {
  std::string code, name;  // Such as "de" and "german".
  Token token = kNoToken;  // A model for one language has none.

  void fields(auto& field) {
    field("code", code);
    field("name", name);
    field("token", token);
  }
};

// A prompt is `start`, then the language and task if there are any, and then `no_timestamps` unless times are wanted.
// Text tokens have ids below `end`, and timestamp tokens have ids above `no_timestamps`.
struct SpecialTokens {
  Token start = 0, end = 0, no_timestamps = 0, no_speech = 0;
  Token transcribe = kNoToken, translate = kNoToken;

  Token first_timestamp() const { return no_timestamps + 1; }
  void fields(auto& field) {
    field("start", start);
    field("end", end);
    field("no_timestamps", no_timestamps);
    field("no_speech", no_speech);
    field("transcribe", transcribe);
    field("translate", translate);
  }
};

struct TokenTexts {
  std::vector<std::string> pieces;  // The bytes of each token. A special token has none.

  void fields(auto& field) { field("pieces", pieces); }
};

struct SpeechData {
  std::string name, architecture;
  audio::MelSettings mel;
  int64_t context = 0;  // The most tokens for one window, with its prompt.
  SpecialTokens tokens;
  int64_t frames_per_timestamp = 0;
  int64_t latest_first_timestamp = INT32_MAX;  // An offset from the first timestamp token.
  Tokens suppressed, suppressed_first;
  std::vector<Language> languages;
  // The checkpoint's defaults. If `language` is empty, the language is detected.
  std::string language;
  bool translates = false;
  TokenTexts tokenizer;

  void fields(auto& field) {
    field("name", name);
    field("architecture", architecture);
    field("mel", mel);
    field("context", context);
    field("tokens", tokens);
    field("frames_per_timestamp", frames_per_timestamp);
    field("latest_first_timestamp", latest_first_timestamp);
    field("suppressed", suppressed);
    field("suppressed_first", suppressed_first);
    field("languages", languages);
    field("language", language);
    field("translates", translates);
    field("tokenizer", tokenizer);
  }
};

// Parses the untrusted `task`, and checks it against the model's vocabulary and the type of its encoder's input.
Result<SpeechData> read_speech_data(const Tree& task, int64_t vocabulary, const TensorType& window);

}  // namespace dragonet::speech
