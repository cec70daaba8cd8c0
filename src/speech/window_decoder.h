#pragma once

#include "generate/decoder.h"
#include "generate/sampler.h"
#include "speech/timestamps.h"
#include "speech/windows.h"

namespace dragonet::speech {

// The language and task that a recording's prompts ask for.
struct Request {
  const Language* language = nullptr;  // Null until it has been detected from the first speech.
  Token task = kNoToken;
};

// Runs a speech model over one window: its encoder once, and then its decoder for the words and their times.
class WindowDecoder {
 public:
  Status open(const std::shared_ptr<const Program>& program);

  const SpeechData& data() const { return data_; }
  // The encoder's input, which the caller fills before `read`.
  TensorView features() const { return features_.view(); }
  // Sets the request's language, if it has none and the window holds speech.
  Result<Reading> read(const Window& window, Request& request, Interruption* interruption);
  // Discards any state that another thread had half changed when this process was forked.
  void abandon_window();

 private:
  struct Attempt {
    Tokens tokens;
    bool has_ended = false;  // False if the attempt filled the context before the end token.
    // The mean over the tokens and the end token. It is 0 unless the window may have no speech.
    double log_probability = 0;
  };

  // Rolls the cache back to the start token, and feeds the rest of the prompt, and then `last` unless it is kNoToken.
  Result<std::span<float>> prompt(const Request& request, Token last);
  Result<Attempt> generate(const Request& request, bool with_timestamps, double temperature);
  // Returns `text` with timestamps where the model would write them.
  Result<Tokens> add_timestamps(const Request& request, const Tokens& text);
  Result<Reading> read_speech(const Window& window, const Request& request);
  bool is_hallucinated(const Attempt& attempt) const;
  bool may_start_passage(Token token) const;
  int64_t room();

  SpeechData data_;
  llm::Decoder decoder_;
  llm::Sampler sampler_;
  Tensor features_;
  // These two belong to the current window.
  Interruption* interruption_ = nullptr;
  double no_speech_probability_ = 0;
};

}  // namespace dragonet::speech
