#pragma once

#include "compiler/trial/tally.h"

namespace dragonet::quantize {

// Adds up how far a method's rounded results are from its exact ones. A stage is judged by the mean KL divergence of
// its logits, which like noise over signal grows with the square of an error. Any other method is judged by a Tally.
class Judge {
 public:
  explicit Judge(const Method& method);

  void add(const Tensors& exact, const Tensors& rounded);
  // That of the worst result, and the sum over all.
  double worst() const { return tally_ ? tally_->worst() : divergence_ / rows_; }
  double total() const { return tally_ ? tally_->total() : divergence_ / rows_; }

 private:
  std::optional<Tally> tally_;
  double divergence_ = 0, rows_ = 0;
};

}  // namespace dragonet::quantize
