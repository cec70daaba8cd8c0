#pragma once

#include "base/tensor.h"
#include "media/audio/resampler.h"

namespace dragonet::audio {

inline constexpr int64_t kMaxChannels = 256;

// Finds whether one of two channels is the other upside down, as a miswired microphone gives. Their mean is silence.
class Polarity {
 public:
  explicit Polarity(int64_t sample_rate = 1);

  // Takes the next moment. Returns the sum of its channels, or while they are opposed, their difference.
  float add(float left, float right);

 private:
  double decay_;
  int64_t patience_;
  double sum_energy_ = 0, difference_energy_ = 0;  // Of the recent moments.
  int64_t doubted_ = 0;                            // For so many moments in a row, the other polarity has been better.
  bool is_opposed_ = false;
};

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
  Polarity polarity_;
  // These hold the channels that have arrived of the moment in hand.
  int64_t summed_ = 0;
  float sum_ = 0;
  std::vector<float> floats_;
};

}  // namespace dragonet::audio
