// Calibration of activations: turns the observed values of a tensor into the range that it is quantized to.
//
// In 8 bits, most tensors get the clipping range with the least squared error. Outputs, a softmax's scores and 16-bit
// tensors get their minimum and maximum, with headroom. Masks and scores are special, since only the scores near a
// row's maximum affect a softmax.
#pragma once

#include <limits>

#include "compiler/quantize/flow.h"
#include "compiler/quantize/histogram.h"
#include "compiler/trial/trace.h"

namespace dragonet::quantize {

// What calibration has seen at one site.
struct Observations {
  Histogram histogram;
  // For the input of a softmax, `least_peak` is the smallest maximum of any row.
  double least_peak = std::numeric_limits<double>::infinity();
};

// One graph's view of the model's observations. Every ValueId that is passed to it must be a root (see flow.h).
class Ranges {
 public:
  Ranges(const Graph& graph, const Flow& flow, std::function<Observations&(ValueId)> observations);

  // Records one node's results in one call. The arguments are those of a Tracer::Watch.
  void observe(const Node* node, const Tensors& values);
  // Finds the values that hold masks. Call it once every graph has been observed.
  void find_masks();

  bool was_observed(ValueId id) const { return !observations_(id).histogram.is_empty(); }
  // Returns whether the value has a finite range, and so can be quantized.
  bool is_bounded(ValueId id) const;
  // Returns whether an operand can be quantized for this node's purpose. A node that adds a mask to a softmax's scores
  // needs only some large number, and not the mask's true value.
  bool is_bounded_for(const Node& node, size_t operand) const;
  bool has_outliers(ValueId id, int64_t bits) const;
  // Returns the 90th percentile of a value's magnitudes.
  double usual_magnitude(ValueId id) const { return observations_(id).histogram.magnitude_above(0.9); }
  Encoding encoding(ValueId id, int64_t bits) const;
  // Returns a narrower encoding for a mask or constant that is added to scores, since only part of its range matters.
  // Returns nothing for any other operand.
  std::optional<Encoding> encoding_for(const Node& node, size_t operand, int64_t bits) const;

 private:
  bool is_scores(ValueId id) const;
  ops::Interval useful_part(ValueId id) const;
  ops::Interval range(ValueId id, int64_t bits) const;

  const Graph& graph_;
  const Flow& flow_;
  std::function<Observations&(ValueId)> observations_;
  std::vector<bool> into_softmax_, masked_;
  mutable std::map<std::pair<ValueId, int64_t>, ops::Interval> known_;
};

}  // namespace dragonet::quantize
