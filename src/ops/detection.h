// The operators of object detectors, as torchvision defines them. A box is x1, y1, x2, y2.
#pragma once

#include "ops/op.h"

namespace dragonet::ops {

// Greedy non-maximum suppression. Inputs: boxes [N, 4], scores [N], and optionally int64 classes [N]. A box never
// suppresses one of another class. The result [N] holds the indices of the kept boxes, best first, padded with -1.
struct Nms {
  double threshold = 0.5;  // A box is dropped if its intersection over union with a better box exceeds this.
  // Limits the boxes kept for each class, which saves comparing the rest. 0 means no limit.
  int64_t most_per_class = 0;

  static constexpr std::string_view name() { return "nms"; }
  void fields(auto& field) {
    field("threshold", threshold);
    field("most_per_class", most_per_class);
  }
  static Result<Types> infer(TypeList inputs);
  Status evaluate(Views inputs, Views outputs) const;
  static Traits traits() { return {.decision = Decision::kOrders}; }
  static Interval bound(Intervals /*operands*/, TypeList inputs) {
    return {-1, static_cast<double>(inputs[1].elements())};
  }
};

// Pools each region of an image into height x width bins: "roi_align" averages bilinear samples, and "roi_pool" takes
// the largest pixel. Inputs: images [N, H, W, C], and regions [K, 5], each of which is an image's index and a box. The
// result is [K, height, width, C]. Channels come last, so that each sample is contiguous in memory.
struct RegionPool {
  bool takes_largest = false;
  int64_t height = 1, width = 1;
  double scale = 1;      // Converts a box's coordinates to pixels.
  int64_t samples = 0;   // The samples along each side of a bin. 0 takes about one for each pixel.
  bool aligned = false;  // Shifts boxes by half a pixel, and allows regions smaller than a pixel.

  std::string_view name() const { return takes_largest ? "roi_pool" : "roi_align"; }
  void fields(auto& field) {
    field("height", height);
    field("width", width);
    field("scale", scale);
    field("samples", samples);
    field("aligned", aligned);
  }
  Result<Types> infer(TypeList inputs) const;
  Status evaluate(Views inputs, Views outputs) const;
};

// Finds the argmax that each heat map would have after a bicubic resize, without storing the resized maps.
// Inputs: float32 maps [N, K, H, W], and int64 sizes [N, 2], the new height and width for each group of K maps. The
// result [N, K] holds row-major indices into the resized maps.
struct ResizedArgMax {
  static constexpr std::string_view name() { return "resized_argmax"; }
  void fields(auto& /*field*/) {}
  static Result<Types> infer(TypeList inputs);
  static Status evaluate(Views inputs, Views outputs);
  static Traits traits() { return {.decision = Decision::kOrders}; }
  static Interval bound(Intervals /*operands*/, TypeList /*inputs*/) { return {0, kInfinity}; }
};

void add_detection(OpRegistry& registry);

}  // namespace dragonet::ops
