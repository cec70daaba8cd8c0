// Voice activity detection. It looks for any sound that rises and falls, so silence and steady noise at any level are
// inactive, and speech at any level is active.
#pragma once

#include "media/audio/log_mel.h"

namespace dragonet::audio {

struct FrameRange {
  int64_t start = 0, end = 0;

  int64_t length() const { return end - start; }
};

// `frames` are rows from LogMel. The ranges are in order, and a gap as short as those between words does not split a
// range.
std::vector<FrameRange> find_activity(std::span<const float> frames, const MelSettings& settings);

}  // namespace dragonet::audio
