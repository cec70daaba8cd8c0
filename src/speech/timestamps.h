// Whisper's timestamp tokens: where they may appear among a window's tokens, and the passages that they mark.
#pragma once

#include "media/audio/activity.h"
#include "speech/schema.h"

namespace dragonet::speech {

struct Passage {
  audio::FrameRange frames;  // Within the window.
  Tokens tokens;
};

// The model's transcription of one window.
struct Reading {
  std::vector<Passage> passages;
  int64_t frames = 0;  // How many frames were transcribed. The next window starts after them.
};

float log_sum_exp(std::span<const float> logits);

// Forbids the tokens that may not follow `written`. Timestamps never decrease, a window opens with a timestamp, and
// they come in pairs between passages. If the timestamps' total probability exceeds that of every other token, only
// timestamps are allowed.
void apply_timestamp_rules(const SpeechData& data, std::span<const Token> written, std::span<float> logits);

// Splits the tokens of a window of `frames` frames into passages at pairs of timestamps. Text after the last pair with
// no closing timestamp was cut off, and is left to the next window.
Reading split_passages(const SpeechData& data, std::span<const Token> written, int64_t frames);

}  // namespace dragonet::speech
