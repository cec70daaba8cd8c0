#pragma once

#include <istream>
#include <span>
#include <vector>

#include "base/result.h"

namespace dragonet::runner {

// Reads a WAV file a piece at a time, and never seeks, so it may be a pipe. It takes integers of 8 to 32 bits, floats,
// A-law and mu-law, also in the extensible and RF64 forms.
class WavReader {
 public:
  // Reads up to the first sample. `file` outlives the result.
  static Result<WavReader> open(std::istream& file);

  int64_t sample_rate() const { return sample_rate_; }
  int64_t channels() const { return channels_; }
  // Returns the next samples, from -1 to 1 with their channels interleaved, or none at the end.
  Result<std::span<float>> read();

 private:
  Status read_format(std::string_view chunk);
  float decode(std::string_view bytes) const;

  std::istream* file_ = nullptr;
  int64_t sample_rate_ = 0, channels_ = 0, sample_bytes_ = 0;
  uint64_t encoding_ = 0;
  uint64_t bytes_left_ = 0;
  std::vector<float> samples_;
};

}  // namespace dragonet::runner
