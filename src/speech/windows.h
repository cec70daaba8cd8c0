#pragma once

#include <optional>

#include "base/tensor.h"
#include "media/audio/activity.h"

namespace dragonet::speech {

using audio::FrameRange;

// The part of a recording that the encoder takes in one run.
struct Window {
  int64_t offset = 0;                // The index of its first frame in the recording.
  int64_t length = 0;                // In frames. Padding fills the rest of the encoder's input.
  std::vector<FrameRange> activity;  // The ranges that may hold speech. There is at least one.
  // `opens` means that the window follows the recording's start or a long pause. `closes` means that the end or a long
  // pause follows the window.
  bool opens = false, closes = false;

  bool is_whole() const { return opens && closes; }
  // Narrows `range` to the activity that it overlaps. Returns nothing if it only touches the edge of a neighbour's
  // activity.
  std::optional<FrameRange> spoken_part(FrameRange range, double frames_per_second) const;
};

// Buffers about one window of a recording's spectrogram, and chooses the windows. Long pauses are left out of every
// window, because the model would hallucinate text for them.
class WindowCutter {
 public:
  // `settings` must outlive the cutter.
  WindowCutter(const audio::MelSettings& settings, int64_t window_frames)
      : settings_(&settings), window_frames_(window_frames) {}

  // Returns the frames that have not been consumed yet, to which the caller appends.
  std::vector<float>& frames() { return frames_; }
  // Sets the recording's length in frames. Any later frames hold only the tail of its last samples.
  void end_at(int64_t frames) { end_ = frames; }
  // Skips silence, and returns the next window. Returns nothing if more frames are needed, or the recording has ended.
  std::optional<Window> next();
  // Writes the encoder's input for the current window, scaled and padded as in `transformers`.
  void write(const Window& window, const TensorView& features);
  // Consumes the first `frames` frames of the current window.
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
