#pragma once

#include <optional>

#include "base/tensor.h"
#include "media/audio/activity.h"

namespace dragonet::speech {

using audio::FrameRange;

// A stretch of a recording that the model is to hear.
struct Window {
  int64_t offset = 0;                // Of its first frame, in the recording.
  int64_t length = 0;                // In frames. Padding fills the rest of the encoder's input.
  std::vector<FrameRange> activity;  // It has some.
  // Whether it follows the recording's start or a long pause, and whether the end or a long pause follows it.
  bool opens = false, closes = false;

  bool is_whole() const { return opens && closes; }
  // Narrows `range` to the activity that it holds, if it holds more than the edge of a neighbour's.
  std::optional<FrameRange> spoken_part(FrameRange range, double frames_per_second) const;
};

// Holds about one window of a recording's spectrogram, and chooses the windows. A long pause is in none of them,
// because the model would invent text for it.
class WindowCutter {
 public:
  // `settings` outlive it.
  WindowCutter(const audio::MelSettings& settings, int64_t window_frames)
      : settings_(&settings), window_frames_(window_frames) {}

  // The frames that have not been passed yet, to which the caller appends.
  std::vector<float>& frames() { return frames_; }
  // Says that the recording has so many frames. Any later ones hold only the tail of its last samples.
  void end_at(int64_t frames) { end_ = frames; }
  // Passes over silence. Returns nothing if it needs more frames, or the recording has ended.
  std::optional<Window> next();
  // Writes the encoder's input for the window in hand, scaled and padded as `transformers` does it.
  void write(const Window& window, const TensorView& features);
  // Passes the first frames of the window in hand.
  void pass(const Window& window, int64_t frames);

 private:
  int64_t in_frames(double seconds) const;
  int64_t held() const { return std::ssize(frames_) / settings_->bands(); }
  std::span<const float> first_frames(int64_t count) const;
  void drop(int64_t count);

  const audio::MelSettings* settings_;
  int64_t window_frames_;
  std::vector<float> frames_;
  int64_t offset_ = 0;
  std::optional<int64_t> end_;
  bool is_after_pause_ = false;
  float peak_ = audio::LogMel::kSilence;  // The highest level since the last long pause.
};

}  // namespace dragonet::speech
