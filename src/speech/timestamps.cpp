#include "speech/timestamps.h"

#include <algorithm>
#include <cmath>

namespace dragonet::speech {

float log_sum_exp(std::span<const float> logits) {
  float peak = -INFINITY;
  for (const float logit : logits) peak = std::max(peak, logit);
  // Nearly all logits are further below the peak than this, and add too little to change an fp32 sum.
  constexpr float kNegligible = 24;
  double sum = 0;
  for (const float logit : logits) {
    if (logit > peak - kNegligible) sum += std::exp(logit - peak);
  }
  return peak + static_cast<float>(std::log(sum));
}

void apply_timestamp_rules(const SpeechData& data, std::span<const Token> written, std::span<float> logits) {
  const Token first = data.tokens.first_timestamp();
  const int64_t vocabulary = std::ssize(logits);
  const auto forbid = [&](int64_t from, int64_t to) { std::fill(&logits[0] + from, &logits[0] + to, -INFINITY); };
  const auto is_timestamp = [&](Token token) { return token >= first; };
  logits[data.tokens.no_timestamps] = -INFINITY;
  if (written.empty()) {
    forbid(0, first);
    forbid(first + 1 + std::min(data.latest_first_timestamp, vocabulary - first - 1), vocabulary);
    return;
  }
  const bool has_closed = is_timestamp(written.back()) && written.size() > 1 && !is_timestamp(written.rbegin()[1]);
  if (has_closed) {
    forbid(0, data.tokens.end);
  } else if (is_timestamp(written.back())) {
    forbid(first, vocabulary);
    return;
  }
  // A passage may start at the time when the previous one ended, but must have a nonzero length.
  if (const auto last = std::find_if(written.rbegin(), written.rend(), is_timestamp); last != written.rend())
    forbid(first, *last + (has_closed ? 0 : 1));
  const float timestamps = log_sum_exp(logits.subspan(first));
  if (std::ranges::all_of(logits.first(first), [&](float logit) { return logit < timestamps; })) forbid(0, first);
}

Reading split_passages(const SpeechData& data, std::span<const Token> written, int64_t frames) {
  Reading reading{{}, frames};
  Passage open{{0, frames}};
  bool ends_closed = false;
  for (const Token token : written) {
    const int64_t frame = (token - data.tokens.first_timestamp()) * data.frames_per_timestamp;
    ends_closed = frame >= 0 && !open.tokens.empty();
    if (frame < 0) {
      open.tokens.push_back(token);
    } else if (ends_closed) {
      open.frames.end = frame;
      reading.passages.push_back(std::exchange(open, {{frame, frames}}));
    } else {
      open.frames.start = frame;
    }
  }
  if (reading.passages.empty()) {
    reading.passages.push_back(std::move(open));
  } else if (!ends_closed) {
    reading.frames = reading.passages.back().frames.end;
  }
  return reading;
}

}  // namespace dragonet::speech
