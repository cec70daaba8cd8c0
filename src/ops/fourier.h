// Fourier transforms. There is no complex dtype: along a transform's axis, all the real parts come first, and then all
// the imaginary parts.
#pragma once

#include "ops/op.h"

namespace dragonet::ops {

// Describes the discrete Fourier transform of one signal.
struct Dft {
  int64_t length = 1;
  bool inverse = false;  // The inverse transform has a positive exponent.
  // The signal is real, so it has no imaginary parts, and its spectrum has only the first length / 2 + 1 bins.
  bool real = false;
  // The result is divided by 1 (0), by the length's square root (1), or by the length (2).
  int64_t normalization = 0;

  void fields(auto& field) {
    field("length", length);
    field("inverse", inverse);
    field("real", real);
    field("normalization", normalization);
  }
  Status validate() const;
  double scale() const;
  // `points` count the real parts of the input or the result, and `size` counts real and imaginary parts together.
  int64_t points_in() const { return real && inverse ? length / 2 + 1 : length; }
  int64_t points_out() const { return real && !inverse ? length / 2 + 1 : length; }
  int64_t size_in() const { return (real && !inverse ? 1 : 2) * points_in(); }
  int64_t size_out() const { return (real && inverse ? 1 : 2) * points_out(); }
};

// Transforms each line along `axis`.
struct Fft {
  int64_t axis = 0;
  Dft dft;

  static constexpr std::string_view name() { return "fft"; }
  void fields(auto& field) {
    field("axis", axis);
    dft.fields(field);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  double work(TypeList inputs, TypeList outputs) const;
  static Traits traits() { return {.scaling = Scaling::kCommutes, .is_matmul = true}; }
  Interval bound(Intervals operands, TypeList inputs) const;
};

// The short-time Fourier transform of real signals. Frames start `hop` samples apart, and are multiplied by the window.
// Inputs: signals [batch, samples] and a window [length]. The result is [batch, 2 * bins, frames].
struct Stft {
  int64_t hop = 1;
  int64_t normalization = 0;

  static constexpr std::string_view name() { return "stft"; }
  void fields(auto& field) {
    field("hop", hop);
    field("normalization", normalization);
  }
  Dft dft(int64_t length) const { return {length, false, true, normalization}; }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static double work(TypeList inputs, TypeList outputs);
  static Traits traits() { return {.scaling = Scaling::kBilinear, .is_matmul = true}; }
  Interval bound(Intervals operands, TypeList inputs) const;
};

// Adds up frames that start `hop` samples apart, from [batch, frames, length] to [batch, samples].
struct OverlapAdd {
  int64_t hop = 1;

  static constexpr std::string_view name() { return "overlap_add"; }
  void fields(auto& field) { field("hop", hop); }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return {.scaling = Scaling::kCommutes}; }
  Interval bound(Intervals operands, TypeList inputs) const;
};

void add_fourier(OpRegistry& registry);

}  // namespace dragonet::ops
