// Pooling over an image's spatial axes.
#pragma once

#include "ops/spatial.h"

namespace dragonet::ops {

enum class Pooling {
  kAverage,
  kMax,
  kArgMax,  // The index of the largest element among its image's pixels, as PyTorch's `return_indices` gives.
};

struct Pool {
  Pooling pooling = Pooling::kAverage;
  Shape kernel;
  Window window;
  bool ceil_mode = false;
  bool count_padding = false;  // An average divides by the padded elements too.
  int64_t divisor = 0;         // If not 0, what every average divides by.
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
  double work(TypeList inputs, TypeList outputs) const;

  // The input elements behind one output pixel, and what their sum is divided by.
  struct Region {
    std::array<Taps, 3> taps;
    double divisor;
  };
  Region region(const Image::Point& output, const Image::Point& input_size) const;
};

// Pools over the windows that divide the image into `size` parts, overlapping where they do not divide it evenly.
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

  Pool::Region region(const Image::Point& output, const Image::Point& input_size) const;
};

void add_pool(OpRegistry& registry);

}  // namespace dragonet::ops
