#include "media/audio/activity.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace dragonet::audio {
namespace {

// The mel bands are averaged in this many groups, and over about a syllable, which smooths out noise.
constexpr int64_t kGroups = 8;
constexpr double kSmoothingSeconds = 0.14;
// Around speech, some group's level falls by more than this within a second on both sides. Levels are in bels.
constexpr float kLeastProminence = 0.6F;
constexpr double kReachSeconds = 1;
// Levels are clamped to this floor, which is below the quantization noise of 16-bit samples.
constexpr float kInaudible = -10;
// The shortest word lasts longer than kLeastSeconds, but a random peak of noise does not.
constexpr double kLeastGapSeconds = 0.3, kLeastSeconds = 0.12;

// Returns the mean level of the bands from `first` to `last` around each frame.
std::vector<float> smoothed_levels(std::span<const float> frames, int64_t bands, int64_t first, int64_t last,
                                   int64_t radius) {
  const int64_t count = std::ssize(frames) / bands;
  std::vector<double> totals(count + 1);
  for (int64_t frame = 0; frame < count; ++frame) {
    const float* row = frames.data() + frame * bands;
    totals[frame + 1] = std::accumulate(row + first, row + last, totals[frame],
                                        [](double sum, float level) { return sum + std::max(level, kInaudible); });
  }
  std::vector<float> levels(count);
  for (int64_t frame = 0; frame < count; ++frame) {
    const FrameRange near{std::max<int64_t>(frame - radius, 0), std::min(frame + radius + 1, count)};
    levels[frame] = static_cast<float>((totals[near.end] - totals[near.start]) /
                                       static_cast<double>(near.length() * (last - first)));
  }
  return levels;
}

// A level that falls on only one side is a steady noise starting or stopping. Near an edge of the audio, the missing
// side is assumed to fall.
bool is_prominent(std::span<const float> levels, int64_t frame, int64_t reach) {
  const auto falls = [&](int64_t from, int64_t to) {
    return std::any_of(levels.begin() + std::max<int64_t>(from, 0), levels.begin() + std::min(to, std::ssize(levels)),
                       [&](float level) { return level < levels[frame] - kLeastProminence; });
  };
  if (falls(frame - reach, frame)) return frame + reach > std::ssize(levels) || falls(frame, frame + reach);
  return frame < reach && falls(frame, frame + reach);
}

}  // namespace

std::vector<FrameRange> find_activity(std::span<const float> frames, const MelSettings& settings) {
  const auto in_frames = [&](double seconds) { return std::llround(seconds * settings.frames_per_second()); };
  const int64_t bands = settings.bands();
  const int64_t count = std::ssize(frames) / bands;
  const int64_t groups = std::min(kGroups, bands);
  const int64_t reach = in_frames(kReachSeconds);
  std::vector<bool> is_active(count);
  for (int64_t group = 0; group < groups; ++group) {
    const std::vector<float> levels = smoothed_levels(frames, bands, bands * group / groups,
                                                      bands * (group + 1) / groups, in_frames(kSmoothingSeconds / 2));
    for (int64_t frame = 0; frame < count; ++frame)
      is_active[frame] = is_active[frame] || is_prominent(levels, frame, reach);
  }
  std::vector<FrameRange> ranges;
  for (int64_t frame = 0; frame < count; ++frame) {
    if (!is_active[frame]) continue;
    if (ranges.empty() || frame - ranges.back().end >= in_frames(kLeastGapSeconds)) ranges.push_back({frame});
    ranges.back().end = frame + 1;
  }
  std::erase_if(ranges, [&](const FrameRange& range) { return range.length() < in_frames(kLeastSeconds); });
  return ranges;
}

}  // namespace dragonet::audio
