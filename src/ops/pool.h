// Pooling over an image's spatial axes.
#pragma once

#include "ops/spatial.h"

namespace dragonet::ops {

enum class Pooling {
  kAverage,
  kMax,
  kArgMax,  // The largest element's index among the image's pixels, as with PyTorch's `return_indices`.
};

inline Traits traits_of(Pooling pooling) {
  if (pooling == Pooling::kArgMax) return {.decision = Decision::kOrders};
  return pooling == Pooling::kMax ? kKeepsExtremes : Traits{.scaling = Scaling::kCommutes};
}

inline Interval bound_of(Pooling pooling, Intervals operands, TypeList inputs) {
  if (pooling == Pooling::kArgMax) return {0, static_cast<double>(inputs[0].elements())};
  // An average may include zeros from the padding.
  return pooling == Pooling::kMax ? operands[0] : hull(operands[0], point(0));
}

struct Pool {
  Pooling pooling = Pooling::kAverage;
  Shape kernel;
  Window window;
  bool ceil_mode = false;
  bool count_padding = false;  // An average counts the padding in its divisor: PyTorch's `count_include_pad`.
  int64_t divisor = 0;         // If not 0, every average divides by this.
  bool channels_last = false;

  std::string_view name() const;
  void fields(auto& field) {
    field("kernel", kernel);
    window.fields(field);
    field("ceil_mode", ceil_mode);
    field("count_padding", count_padding);
    field("divisor", divisor);
    field("channels_last", channels_last);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const { return traits_of(pooling); }
  Interval bound(Intervals operands, TypeList inputs) const {
    return divisor == 0 ? bound_of(pooling, operands, inputs) : kEverything;
  }
  double work(TypeList inputs, TypeList outputs) const;

  // The input elements that one output pixel pools, and the divisor for their average.
  struct Region {
    std::array<Taps, 3> taps;
    double divisor;
  };
  Region region(const Image::Point& output, const Image::Point& input_size) const;
};

// Pools the image down to `size`. Windows overlap where `size` does not divide the image evenly.
struct AdaptivePool {
  Pooling pooling = Pooling::kAverage;
  Shape size;
  bool channels_last = false;

  std::string_view name() const;
  void fields(auto& field) {
    field("size", size);
    field("channels_last", channels_last);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
  Traits traits() const { return traits_of(pooling); }
  Interval bound(Intervals operands, TypeList inputs) const { return bound_of(pooling, operands, inputs); }

  Pool::Region region(const Image::Point& output, const Image::Point& input_size) const;
};

void add_pool(OpRegistry& registry);

}  // namespace dragonet::ops
