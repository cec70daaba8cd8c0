// The weights of antialiased resizing along one axis, in exactly the fixed-point values that Pillow and torchvision
// use.
#pragma once

#include "base/memory_budget.h"

namespace dragonet::image {

// Pillow's filters. The last two are the Magic Kernel Sharp.
enum class Filter { kNearest, kBox, kBilinear, kHamming, kBicubic, kLanczos, kMks2013, kMks2021 };
// Whose rounding to follow. The two libraries differ by a level or two, and by more where a filter overshoots.
enum class Rounding { kPillow, kTorchvision };

std::span<const std::string_view> names_of(Filter tag);
std::span<const std::string_view> names_of(Rounding tag);

struct Resampling {
  Filter filter = Filter::kBilinear;
  Rounding rounding = Rounding::kPillow;

  void fields(auto& field) {
    field("filter", filter);
    field("rounding", rounding);
  }
};

// The pixels of one axis from `begin` up to `end`.
struct Range {
  int64_t begin = 0, end = 0;

  int64_t size() const { return end - begin; }
};

class Weights {
 public:
  // One output is the weighted sum of `count` inputs from `first` on, shifted right by `bits()`.
  struct Taps {
    int32_t first, count;
    const int32_t* weights;
  };

  // Computes the weights for the non-empty range `outputs` of an axis that is resized from `from` pixels to `to`.
  static Result<Weights> of(int64_t from, int64_t to, Range outputs, Resampling resampling, const MemoryBudget& memory);

  int64_t outputs() const { return outputs_; }
  // Returns the range of inputs that the outputs read.
  Range inputs() const { return {taps(0).first, taps(outputs_ - 1).first + taps(outputs_ - 1).count}; }
  int bits() const { return bits_; }
  Taps taps(int64_t output) const { return {row(output)[0], row(output)[1], row(output) + 2}; }

 private:
  int32_t* row(int64_t output) const { return table_.as<int32_t>() + output * row_size_; }
  void pick_nearest(int64_t from, int64_t to, Range outputs, Rounding rounding);

  Buffer table_;  // For each output: `first`, `count` and the weights.
  int64_t outputs_ = 0, row_size_ = 0;
  int bits_ = 0;
};

}  // namespace dragonet::image
