#include "speech/windows.h"

#include <algorithm>
#include <cmath>

namespace dragonet::speech {
namespace {

constexpr double kLongPauseSeconds = 5;
// A window keeps this much of a long pause before and after its activity, for sounds that are too faint to detect.
constexpr double kLeadSeconds = 0.4, kTailSeconds = 1;
// A timestamp may be off by this much.
constexpr double kTimestampErrorSeconds = 0.4;

// Levels are in bels (log10 of power). The model's input is clamped to this range below the peak.
constexpr float kDynamicRange = 8;
// A window whose peak is outside this range is scaled to kUsualPeak. Full scale is about 3.
constexpr float kQuietestPeak = -1, kLoudestPeak = 4, kUsualPeak = 1;
// A window that is this much quieter than the previous windows is scaled by its own peak.
constexpr float kLargestDrop = 2;

}  // namespace

std::optional<FrameRange> Window::spoken_part(FrameRange range, double frames_per_second) const {
  const int64_t error = std::llround(kTimestampErrorSeconds * frames_per_second);
  std::optional<FrameRange> part;
  for (const FrameRange& own : activity) {
    const FrameRange shared{std::max(own.start, range.start), std::min(own.end, range.end)};
    if (shared.length() <= 0 || shared.length() < std::min({error, own.length() / 2, range.length() / 2})) continue;
    part = FrameRange{part ? part->start : shared.start, shared.end};
  }
  return part;
}

int64_t WindowCutter::in_frames(double seconds) const { return std::llround(seconds * settings_->frames_per_second()); }

std::span<const float> WindowCutter::first_frames(int64_t count) const {
  return std::span(frames_).first(count * settings_->bands());
}

void WindowCutter::drop(int64_t count) {
  frames_.erase(frames_.begin(), frames_.begin() + count * settings_->bands());
  offset_ += count;
}

std::optional<Window> WindowCutter::next() {
  const int64_t lead = in_frames(kLeadSeconds);
  const int64_t long_pause = in_frames(kLongPauseSeconds);
  while (end_ ? offset_ < *end_ : held() > window_frames_) {
    const bool is_last = end_ && *end_ - offset_ <= window_frames_;
    Window window{offset_, is_last ? *end_ - offset_ : window_frames_};
    window.activity = audio::find_activity(first_frames(window.length), *settings_);
    const int64_t silence = window.activity.empty() ? window.length : window.activity.front().start;
    if (silence == window.length || silence >= (is_after_pause_ ? 2 * lead : long_pause)) {
      drop(is_last && window.activity.empty() ? silence : silence - lead);
      is_after_pause_ = true;
      continue;
    }
    window.opens = is_after_pause_ || offset_ == 0;
    window.closes = is_last;
    for (size_t i = 0; i < window.activity.size(); ++i) {
      const int64_t resumes = i + 1 < window.activity.size() ? window.activity[i + 1].start : window.length;
      if (resumes - window.activity[i].end < long_pause) continue;
      window.length = window.activity[i].end + in_frames(kTailSeconds);
      window.activity.resize(i + 1);
      window.closes = true;
    }
    return window;
  }
  return std::nullopt;
}

void WindowCutter::write(const Window& window, const TensorView& features) {
  // `transformers` pads a short recording's samples with silence, but a long one's scaled spectrogram with zeros.
  const bool is_last = end_ == offset_ + window.length;
  const bool pads_with_zeros = is_last && !window.opens;
  const int64_t count = is_last && window.opens ? std::min(held(), window_frames_) : window.length;
  const float own_peak = std::ranges::max(first_frames(count));
  if (window.opens || own_peak > peak_ || own_peak < peak_ - kLargestDrop) peak_ = own_peak;
  const float gain = peak_ < kQuietestPeak || peak_ > kLoudestPeak ? kUsualPeak - peak_ : 0;
  const auto scaled = [&](float level) { return (std::max(level, peak_ - kDynamicRange) + gain + 4) / 4; };
  const int64_t bands = settings_->bands();
  for (int64_t band = 0; band < bands; ++band) {
    float* row = features.as<float>() + band * window_frames_;
    for (int64_t frame = 0; frame < count; ++frame) row[frame] = scaled(frames_[frame * bands + band]);
    std::fill(row + count, row + window_frames_, pads_with_zeros ? 0 : scaled(audio::LogMel::kSilence));
  }
}

void WindowCutter::pass(const Window& window, int64_t frames) {
  // The rest of a closing window is skipped, because the tail of its last word would be mistaken for another word.
  if (window.closes && frames >= window.activity.back().end - in_frames(kTimestampErrorSeconds)) frames = window.length;
  drop(std::clamp<int64_t>(frames, 1, window.length));
  is_after_pause_ = window.closes && frames >= window.length;
}

}  // namespace dragonet::speech
