// Fast Fourier transforms of any length. A plan is immutable, so threads may share one, each with its own
// scratch. Running a plan allocates nothing, and neither direction scales its result.
//
// One call transforms `lanes` independent signals, which are interleaved: element i of lane l is at [i * lanes + l].
// One lane is a plain array. A multiple of four lanes fills the vector registers, and is two to three times as fast.
#pragma once

#include <vector>

#include "base/memory_budget.h"

namespace dragonet::media {

inline constexpr int64_t kMaxFftLength = int64_t{1} << 26;

Status expect_fft_length(int64_t length);

// Complex numbers, with their real and imaginary parts in separate arrays.
template <class T>
struct Split {
  T* real;
  T* imag;
};

// T is float or double.
template <class T>
class BasicFft {
 public:
  static Result<BasicFft> make(int64_t length, const MemoryBudget& memory);

  int64_t length() const { return length_; }
  int64_t scratch_floats(int64_t lanes) const { return (size_ == length_ ? 2 : 4) * size_ * lanes; }

  // Replaces x[j] with X[k] = sum of x[j] * exp(-2 pi i j k / length).
  void forward(Split<T> data, int64_t lanes, T* scratch) const;
  // The inverse conjugates the exponent, which equals swapping the real and imaginary parts before and after.
  void inverse(Split<T> data, int64_t lanes, T* scratch) const { forward({data.imag, data.real}, lanes, scratch); }

 private:
  Status prepare_bluestein(const MemoryBudget& memory);
  void run_passes(Split<T> data, int64_t lanes, T* scratch) const;

  int64_t length_ = 0;
  // The length that the passes transform. If `length_` has a large prime factor, this is the length of Bluestein's
  // convolution.
  int64_t size_ = 0;
  std::vector<int> radices_;
  Buffer roots_, chirp_, filter_;
};

// Transforms real samples to the first length / 2 + 1 bins of their spectrum, and back.
template <class T>
class BasicRealFft {
 public:
  static Result<BasicRealFft> make(int64_t length, const MemoryBudget& memory);

  int64_t length() const { return length_; }
  int64_t bins() const { return length_ / 2 + 1; }
  int64_t scratch_floats(int64_t lanes) const { return 2 * complex_.length() * lanes + complex_.scratch_floats(lanes); }

  void forward(const T* samples, Split<T> spectrum, int64_t lanes, T* scratch) const;
  // Leaves `spectrum` as it is, and ignores the imaginary parts that a real signal's spectrum cannot have.
  void inverse(Split<T> spectrum, T* samples, int64_t lanes, T* scratch) const;

 private:
  int64_t length_ = 0;
  // An even length takes a transform of half the length, with the odd samples as its imaginary parts.
  BasicFft<T> complex_;
  Buffer roots_;
};

using SplitComplex = Split<float>;
using Fft = BasicFft<float>;
using RealFft = BasicRealFft<float>;

}  // namespace dragonet::media
