// The error measure that the search for precisions minimizes.
#pragma once

#include "compiler/trial/tally.h"

namespace dragonet::quantize {

// Accumulates the error of a method's simulated results against its exact ones. For a stage, the error is the mean KL
// divergence of the logits, which like noise over signal grows with the square of a perturbation. For any other method
// it is noise over signal, from a Tally.
class ErrorMetric {
 public:
  explicit ErrorMetric(const Method& method);

  void add(const Tensors& exact, const Tensors& rounded);
  // These return the error of the worst result, and the sum of all results' errors.
  double worst() const { return tally_ ? tally_->worst() : divergence_ / rows_; }
  double total() const { return tally_ ? tally_->total() : divergence_ / rows_; }

 private:
  std::optional<Tally> tally_;
  double divergence_ = 0, rows_ = 0;
};

}  // namespace dragonet::quantize
