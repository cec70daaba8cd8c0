#pragma once

#include "base/tensor.h"
#include "media/audio/resampler.h"

namespace dragonet::audio {

inline constexpr int64_t kMaxChannels = 256;

// Turns a recording's samples, as they come, into one channel of floats at another rate.
class MonoStream {
 public:
  static Result<MonoStream> make(int64_t from_rate, int64_t channels, int64_t to_rate);

  // Appends what the samples give. Their channels are interleaved, and a piece may end between two channels. Floats
  // reach full scale at 1, and integers at the ends of their range.
  Status push(const TensorView& samples, std::vector<float>& results);
  void finish(std::vector<float>& results) { resampler_.finish(results); }

 private:
  Resampler resampler_;
  int64_t channels_ = 1;
  // These hold the channels that have arrived of the moment in hand.
  int64_t summed_ = 0;
  float sum_ = 0;
  std::vector<float> floats_;
};

}  // namespace dragonet::audio
