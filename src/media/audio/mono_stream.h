#pragma once

#include "base/tensor.h"
#include "media/audio/resampler.h"

namespace dragonet::audio {

inline constexpr int64_t kMaxChannels = 256;

// Detects whether one of two channels is the other inverted, as with a miswired microphone. Their mean would be
// silence.
class Polarity {
 public:
  explicit Polarity(int64_t sample_rate = 1);

  // Takes the next pair of samples. Returns their sum, or their difference while the channels are opposed.
  float add(float left, float right);

 private:
  double decay_;
  int64_t patience_;
  double sum_energy_ = 0, difference_energy_ = 0;  // Exponentially weighted over recent samples.
  int64_t doubted_ = 0;                            // How many samples in a row have favoured the other polarity.
  bool is_opposed_ = false;
};

// Converts a stream of samples to one channel of floats at another sample rate.
class MonoStream {
 public:
  static Result<MonoStream> make(int64_t from_rate, int64_t channels, int64_t to_rate);

  // Appends the converted samples to `results`. Channels are interleaved, and a call may end between two channels.
  // Floats reach full scale at 1, and integers at the ends of their range.
  Status push(const TensorView& samples, std::vector<float>& results);
  void finish(std::vector<float>& results) { resampler_.finish(results); }

 private:
  Resampler resampler_;
  int64_t channels_ = 1;
  Polarity polarity_;
  // The count and the sum of the channels that have arrived for the current time step.
  int64_t summed_ = 0;
  float sum_ = 0;
  std::vector<float> floats_;
};

}  // namespace dragonet::audio
