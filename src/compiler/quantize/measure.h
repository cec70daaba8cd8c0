// How far a graph's rounded results are from its exact ones.
#pragma once

#include "compiler/quantize/samples.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/tally.h"

namespace dragonet::quantize {

// Noise over signal, for one float32 tensor.
double noise_ratio(const Tensor& exact, const Tensor& rounded);

class Meter {
 public:
  explicit Meter(const Samples& samples) : samples_(samples) {}

  // Of the worst result, over the held-out calls, the fitted ones or the example, whichever is worst. Infinite if there
  // are no samples.
  Result<double> decibels(const Roundings& roundings, const std::string& stage);
  // The exact results, held against themselves.
  Result<Tally> exact_tally();
  // Keeps the exact results of the batch that starts at `first`, as far as memory allows.
  void remember(int64_t first, std::vector<Tensors> exact);

 private:
  Result<std::vector<Tensors>> exact_results(std::span<const Tracer::Call> calls, int64_t first,
                                             const std::string& stage);

  const Samples& samples_;
  std::map<int64_t, std::vector<Tensors>> exact_;
  int64_t kept_bytes_ = 0;
  std::vector<std::pair<Roundings, double>> measured_;
};

// For each node's first result in one call, with the errors that it inherits.
Result<std::vector<Agreement>> agreement_by_node(const Samples& samples, const Tensors& inputs,
                                                 const Roundings& roundings);

}  // namespace dragonet::quantize
