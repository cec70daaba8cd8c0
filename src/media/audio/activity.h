// Finds where a recording may hold speech. It looks for any sound that comes and goes, so silence and steady noise of
// any loudness have no activity, and speech of any loudness has.
#pragma once

#include "media/audio/log_mel.h"

namespace dragonet::audio {

struct FrameRange {
  int64_t start = 0, end = 0;

  int64_t length() const { return end - start; }
};

// `frames` are rows that LogMel gave. The ranges are in order, and a gap as short as those between words divides none.
std::vector<FrameRange> find_activity(std::span<const float> frames, const MelSettings& settings);

}  // namespace dragonet::audio
