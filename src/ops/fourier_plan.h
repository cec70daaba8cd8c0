// Runs `fft` and `stft` on a tile of lines at a time. The reference kernels and the CPU's fast one share it.
#pragma once

#include "media/fft.h"
#include "ops/fourier.h"

namespace dragonet::ops {

// The result is [outer, dft.size_out(), inner]. Number j of its line (o, i) comes from the input's element
// o * outer_stride + j * step + i * inner_stride.
struct FourierLines {
  Dft dft;
  int64_t outer, inner;
  int64_t outer_stride, step, inner_stride;
};

FourierLines lines_of(const Fft& op, const Shape& input);
FourierLines lines_of(const Stft& op, const Shape& signals, int64_t length);

// With float it takes float32 tensors, and with double those of any float dtype.
template <class T>
class FourierPlan {
 public:
  static Result<FourierPlan> make(const FourierLines& lines, const MemoryBudget& memory);

  int64_t tiles() const { return divide_up(lines_.outer * lines_.inner, lanes_); }
  int64_t scratch_elements() const;
  // A second input is a window.
  void run(int64_t tile, Views inputs, const TensorView& output, T* scratch) const;

 private:
  FourierLines lines_{};
  int64_t lanes_ = 1;  // The lines in a whole tile.
  media::BasicFft<T> complex_;
  media::BasicRealFft<T> real_;
};

}  // namespace dragonet::ops
