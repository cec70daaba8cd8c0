// Matches values across the graphs of a method, so that they share measurements and decisions.
#pragma once

#include <vector>

#include "compiler/graph/model.h"

namespace dragonet::quantize {

// A site is one place in the user's code that computes a value. This class numbers the sites, so that a method's graphs
// for different shapes give the same number to corresponding values. Whatever is measured or decided for a site then
// applies in all of those graphs.
class Sites {
 public:
  explicit Sites(const Model& model);

  size_t count() const { return count_; }
  int of(int method, ValueId id) const { return by_value_[method][id]; }
  int of(int method, const Node& node) const { return of(method, node.outputs[0]); }

 private:
  // Gives each input of a later stage the site of the corresponding value in the calibration graph `whole`.
  void join_stage_inputs(const Model& model, int whole);

  std::vector<std::vector<int>> by_value_;
  size_t count_ = 0;
};

}  // namespace dragonet::quantize
