#pragma once

#include <span>
#include <vector>

#include "base/result.h"

namespace dragonet::audio {

inline constexpr int64_t kMinSampleRate = 1000, kMaxSampleRate = 768'000;

// Changes the rate of a stream of samples with a polyphase windowed-sinc filter. It adds no delay, and its results do
// not depend on how the stream is cut into pieces.
class Resampler {
 public:
  static Result<Resampler> make(int64_t from_rate, int64_t to_rate);

  // Appends the results whose inputs have all arrived.
  void push(std::span<const float> samples, std::vector<float>& results);
  // Appends the rest, as if silence followed.
  void finish(std::vector<float>& results);

 private:
  float next_result() const;

  int64_t up_ = 1, down_ = 1;  // The ratio of the rates, in lowest terms.
  int64_t taps_ = 0, phases_ = 0;
  std::vector<float> filters_;  // phases_ + 1 rows of taps_, for offsets from 0 to 1 sample.
  std::vector<float> inputs_;
  // The next output lies remainder_ / up_ of a sample after the middle of the taps that start at inputs_[first_].
  int64_t first_ = 0, remainder_ = 0;
};

}  // namespace dragonet::audio
