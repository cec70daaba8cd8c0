// From what calibration saw of a value to the range that it is rounded in.
#pragma once

#include <limits>

#include "compiler/quantize/flow.h"
#include "compiler/quantize/histogram.h"
#include "compiler/trial/trace.h"

namespace dragonet::quantize {

// Of one site.
struct Observations {
  Histogram histogram;
  double least_peak =
      std::numeric_limits<double>::infinity();  // If it goes into a softmax: the least maximum of a row.
};

// One graph's view of the model's observations. Every value that it is asked about is a root.
class Ranges {
 public:
  Ranges(const Graph& graph, const Flow& flow, std::function<Observations&(ValueId)> observations);

  // Takes in one call's values, as a Tracer shows them.
  void observe(const Node* node, const Tensors& values);
  // Once every graph has been observed.
  void find_masks();

  bool was_observed(ValueId id) const { return !observations_(id).histogram.is_empty(); }
  // Whether integers can hold the value itself.
  bool is_bounded(ValueId id) const;
  // Whether they can hold what a node needs of it: one that adds a mask to a softmax's scores needs only a large
  // number.
  bool is_bounded_for(const Node& node, size_t operand) const;
  bool has_outliers(ValueId id, int64_t bits) const;
  // The magnitude that the largest tenth of a value's numbers reach.
  double usual_magnitude(ValueId id) const { return observations_(id).histogram.magnitude_above(0.9); }
  Encoding encoding(ValueId id, int64_t bits) const;
  // For an operand of a sum of scores, if only part of it matters.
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
