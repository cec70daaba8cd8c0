// Whisper's timestamps: where they may stand among a window's tokens, and the passages that they mark.
#pragma once

#include "media/audio/activity.h"
#include "speech/schema.h"

namespace dragonet::speech {

struct Passage {
  audio::FrameRange frames;  // Within the window.
  Tokens tokens;
};

// What the model made of a window.
struct Reading {
  std::vector<Passage> passages;
  int64_t frames = 0;  // Those that it has dealt with. The next window starts after them.
};

float log_sum_exp(std::span<const float> logits);

// Rules out the tokens that may not follow `written`. Timestamps never fall, a window opens with one, and between two
// passages they come in pairs. If the timestamps are together likelier than any other token, only they are left.
void apply_timestamp_rules(const SpeechData& data, std::span<const Token> written, std::span<float> logits);

// Cuts the tokens of a window of so many frames at their pairs of timestamps. Text after the last pair that no
// timestamp closes was cut off, and is left to the next window.
Reading split_passages(const SpeechData& data, std::span<const Token> written, int64_t frames);

}  // namespace dragonet::speech
