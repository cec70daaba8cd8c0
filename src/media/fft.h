// Fast Fourier transforms of any length, in fp32. A plan is immutable, so threads may share one, each with its own
// scratch. Running a plan allocates nothing, and neither direction scales its result.
//
// One call transforms `lanes` independent signals, which are interleaved: element i of lane l is at [i * lanes + l].
// One lane is a plain array. A multiple of four lanes fills the vector registers, and is two to three times as fast.
#pragma once

#include <vector>

#include "base/memory_budget.h"

namespace dragonet::media {

inline constexpr int64_t kMaxFftLength = int64_t{1} << 26;

// Complex numbers, with their real and imaginary parts in separate arrays.
struct SplitComplex {
  float* real;
  float* imag;
};

class Fft {
 public:
  static Result<Fft> make(int64_t length, const MemoryBudget& memory);

  int64_t length() const { return length_; }
  int64_t scratch_floats(int64_t lanes) const { return (size_ == length_ ? 2 : 4) * size_ * lanes; }

  // Replaces x[j] with X[k] = sum of x[j] * exp(-2 pi i j k / length).
  void forward(SplitComplex data, int64_t lanes, float* scratch) const;
  // Conjugates the exponent, which is the same as swapping the parts before and after.
  void inverse(SplitComplex data, int64_t lanes, float* scratch) const {
    forward({data.imag, data.real}, lanes, scratch);
  }

 private:
  Status prepare_bluestein(const MemoryBudget& memory);
  void run_passes(SplitComplex data, int64_t lanes, float* scratch) const;

  int64_t length_ = 0;
  // The length that the passes transform. With a large prime factor, it is that of Bluestein's convolution.
  int64_t size_ = 0;
  std::vector<int> radices_;
  Buffer roots_, chirp_, filter_;
};

// Transforms real samples to the first length / 2 + 1 bins of their spectrum, and back.
class RealFft {
 public:
  static Result<RealFft> make(int64_t length, const MemoryBudget& memory);

  int64_t length() const { return length_; }
  int64_t bins() const { return length_ / 2 + 1; }
  int64_t scratch_floats(int64_t lanes) const { return 2 * complex_.length() * lanes + complex_.scratch_floats(lanes); }

  void forward(const float* samples, SplitComplex spectrum, int64_t lanes, float* scratch) const;
  // Leaves `spectrum` as it is, and ignores the imaginary parts that a real signal's spectrum cannot have.
  void inverse(SplitComplex spectrum, float* samples, int64_t lanes, float* scratch) const;

 private:
  int64_t length_ = 0;
  // An even length takes a transform of half the length, with the odd samples as its imaginary parts.
  Fft complex_;
  Buffer roots_;
};

}  // namespace dragonet::media
