#include "ops/fourier_plan.h"

#include <cstdlib>

namespace dragonet::ops {
namespace {

// Sixteen floats fill a cache line.
constexpr int64_t kMostLanes = 16;

// A tile should stay in the cache, so a tile of longer lines has fewer of them.
int64_t lanes_for(int64_t length) {
  if (length <= 512) return kMostLanes;
  if (length <= 2048) return 8;
  return length <= 16384 ? 4 : 1;
}

template <class T>
T element_of(const TensorView& tensor, int64_t index) {
  if constexpr (std::is_same_v<T, float>) return tensor.as<float>()[index];
  return static_cast<T>(tensor.get(index));
}

void set_element(const TensorView& tensor, int64_t index, float value) { tensor.as<float>()[index] = value; }
void set_element(const TensorView& tensor, int64_t index, double value) { tensor.set(index, value); }

}  // namespace

FourierLines lines_of(const Fft& op, const Shape& input) {
  const AxisSplit split(input, op.axis);
  return {op.dft, split.outer, split.inner, split.length * split.inner, split.inner, 1};
}

FourierLines lines_of(const Stft& op, const Shape& signals, int64_t length) {
  return {op.dft(length), signals[0], (signals[1] - length) / op.hop + 1, signals[1], 1, op.hop};
}

template <class T>
Result<FourierPlan<T>> FourierPlan<T>::make(const FourierLines& lines, const MemoryBudget& memory) {
  FourierPlan plan;
  plan.lines_ = lines;
  plan.lanes_ = std::min(lanes_for(lines.dft.length), lines.outer * lines.inner);
  if (lines.dft.real) {
    DGN_LET(plan.real_, media::BasicRealFft<T>::make(lines.dft.length, memory));
  } else {
    DGN_LET(plan.complex_, media::BasicFft<T>::make(lines.dft.length, memory));
  }
  return plan;
}

template <class T>
int64_t FourierPlan<T>::scratch_elements() const {
  const Dft& dft = lines_.dft;
  return dft.size_in() * lanes_ +
         (dft.real ? dft.size_out() * lanes_ + real_.scratch_floats(lanes_) : complex_.scratch_floats(lanes_));
}

template <class T>
void FourierPlan<T>::run(int64_t tile, Views inputs, const TensorView& output, T* scratch) const {
  const Dft dft = lines_.dft;
  const int64_t lanes = std::min(lanes_, lines_.outer * lines_.inner - tile * lanes_);
  int64_t from[kMostLanes], to[kMostLanes];
  for (int64_t lane = 0; lane < lanes; ++lane) {
    const auto [outer, inner] = std::div(tile * lanes_ + lane, lines_.inner);
    from[lane] = outer * lines_.outer_stride + inner * lines_.inner_stride;
    to[lane] = outer * dft.size_out() * lines_.inner + inner;
  }
  T* in = scratch;
  T* out = dft.real ? in + dft.size_in() * lanes : in;
  T* rest = out + dft.size_out() * lanes;
  // Scaling first keeps a sum from overflowing where the result would not.
  const auto scale = static_cast<T>(dft.scale());
  for (int64_t j = 0, size = dft.size_in(); j < size; ++j) {
    const T factor = inputs.size() > 1 ? scale * element_of<T>(inputs[1], j) : scale;
#pragma GCC unroll 4
    for (int64_t lane = 0; lane < lanes; ++lane)
      in[j * lanes + lane] = element_of<T>(inputs[0], from[lane] + j * lines_.stride) * factor;
  }
  const media::Split<T> complex_in{in, in + dft.points_in() * lanes};
  if (dft.real && dft.inverse) {
    real_.inverse(complex_in, out, lanes, rest);
  } else if (dft.real) {
    real_.forward(in, {out, out + dft.points_out() * lanes}, lanes, rest);
  } else if (dft.inverse) {
    complex_.inverse(complex_in, lanes, rest);
  } else {
    complex_.forward(complex_in, lanes, rest);
  }
  for (int64_t k = 0, size = dft.size_out(); k < size; ++k) {
#pragma GCC unroll 4
    for (int64_t lane = 0; lane < lanes; ++lane)
      set_element(output, to[lane] + k * lines_.inner, out[k * lanes + lane]);
  }
}

template class FourierPlan<float>;
template class FourierPlan<double>;

}  // namespace dragonet::ops
