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

// A prompt is `start`, then any language and task, and `no_timestamps` unless times are wanted. Text's tokens lie below
// `end`, and the timestamps follow `no_timestamps`.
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

struct Spelling {
  std::vector<std::string> pieces;  // The bytes of each token. A special token has none.

  void fields(auto& field) { field("pieces", pieces); }
};

struct SpeechData {
  std::string name, architecture;
  audio::MelSettings mel;
  int64_t context = 0;  // The most tokens for one window, with its prompt.
  SpecialTokens tokens;
  int64_t frames_per_timestamp = 0;
  int64_t latest_first_timestamp = INT32_MAX;  // Counted from the first.
  Tokens suppressed, suppressed_first;
  std::vector<Language> languages;
  // What the checkpoint does unless it is asked otherwise. With no language, it detects one.
  std::string language;
  bool translates = false;
  Spelling tokenizer;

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

// `task` is untrusted, and is held against the model's vocabulary and the type of its encoder's input.
Result<SpeechData> read_speech_data(const Tree& task, int64_t vocabulary, const TensorType& window);

}  // namespace dragonet::speech
