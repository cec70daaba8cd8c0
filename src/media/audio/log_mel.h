#pragma once

#include <span>
#include <vector>

#include "media/fft.h"

namespace dragonet::audio {

// One mel band's weights for the power spectrum's bins, starting at bin `first`.
struct MelFilter {
  int64_t first = 0;
  std::vector<double> weights;

  void fields(auto& field) {
    field("first", first);
    field("weights", weights);
  }
};

struct MelSettings {
  int64_t sample_rate = 0;
  int64_t frame_length = 0, hop = 0;  // In samples.
  std::vector<MelFilter> filters;

  int64_t bands() const { return std::ssize(filters); }
  double frames_per_second() const { return static_cast<double>(sample_rate) / static_cast<double>(hop); }
  Status validate() const;
  void fields(auto& field) {
    field("sample_rate", sample_rate);
    field("frame_length", frame_length);
    field("hop", hop);
    field("filters", filters);
  }
};

// Computes log10 of each mel band's power for a stream of samples. As in torch.stft, frames have a periodic Hann window
// and are centred on multiples of the hop, and the stream is mirrored about its first sample.
class LogMel {
 public:
  // The level of a band with no power at all.
  static constexpr float kSilence = -20;

  // `settings` are untrusted.
  static Result<LogMel> make(MelSettings settings, const MemoryBudget& memory);

  // Appends the frames whose samples have all arrived, each as a row of bands.
  void push(std::span<const float> samples, std::vector<float>& frames);
  // Appends every further frame that holds a sample, as if silence followed.
  void finish(std::vector<float>& frames);

 private:
  // Transforms `count` frames together, the first of which starts at `samples`.
  void transform(const float* samples, int64_t count, std::vector<float>& frames);

  MelSettings settings_;
  media::RealFft fft_;
  std::vector<float> window_, work_;
  std::vector<float> samples_;  // The buffered samples, from the start of the next frame.
  bool is_mirrored_ = false;
};

}  // namespace dragonet::audio
