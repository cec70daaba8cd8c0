// Runs `fft` and `stft` on a tile of lines at a time. The reference kernels and the CPU's fast kernel share this code.
#pragma once

#include "media/fft.h"
#include "ops/fourier.h"

namespace dragonet::ops {

// Locates the lines to transform. The result is [outer, dft.size_out(), inner]. Element j of line (o, i) is read from
// the input at o * outer_stride + j * stride + i * inner_stride.
struct FourierLines {
  Dft dft;
  int64_t outer, inner;
  int64_t outer_stride, stride, inner_stride;
};

FourierLines lines_of(const Fft& op, const Shape& input);
FourierLines lines_of(const Stft& op, const Shape& signals, int64_t length);

// FourierPlan<float> takes float32 tensors, and FourierPlan<double> takes any float dtype.
template <class T>
class FourierPlan {
 public:
  static Result<FourierPlan> make(const FourierLines& lines, const MemoryBudget& memory);

  int64_t tiles() const { return divide_up(lines_.outer * lines_.inner, lanes_); }
  int64_t scratch_elements() const;
  // Transforms one tile. If there is a second input, it is the window.
  void run(int64_t tile, Views inputs, const TensorView& output, T* scratch) const;

 private:
  FourierLines lines_{};
  int64_t lanes_ = 1;  // The number of lines in a full tile.
  media::BasicFft<T> complex_;
  media::BasicRealFft<T> real_;
};

}  // namespace dragonet::ops
