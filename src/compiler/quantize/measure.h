// Measures the accuracy of a graph under given Roundings, by simulating it on its Samples.
#pragma once

#include "compiler/quantize/samples.h"
#include "compiler/trial/accuracy.h"
#include "compiler/trial/tally.h"

namespace dragonet::quantize {

// Returns noise over signal for one float32 tensor.
double noise_ratio(const Tensor& exact, const Tensor& rounded);

// Caches the exact results and earlier measurements, since a search measures the same graph many times.
class AccuracyMeter {
 public:
  explicit AccuracyMeter(const Samples& samples) : samples_(samples) {}

  // Returns the SQNR of the worst result. The held-out calls, the fitted calls and the example are measured separately,
  // and the worst of the three counts. Returns infinity if there are no samples. `stage` is for Progress.
  Result<double> decibels(const Roundings& roundings, const std::string& stage);
  // Returns a Tally of the exact results compared with themselves, which shows their scales.
  Result<Tally> exact_tally();
  // Caches the exact results of the batch that starts at call `first`, as far as memory allows.
  void remember(int64_t first, std::vector<Tensors> exact);

 private:
  Result<std::vector<Tensors>> exact_results(std::span<const Tracer::Call> calls, int64_t first,
                                             const std::string& stage);

  const Samples& samples_;
  std::map<int64_t, std::vector<Tensors>> exact_;
  int64_t kept_bytes_ = 0;
  std::vector<std::pair<Roundings, double>> measured_;
};

// Returns the accuracy of each node's first result in one call, including the errors that it inherits.
Result<std::vector<Agreement>> agreement_by_node(const Samples& samples, const Tensors& inputs,
                                                 const Roundings& roundings);

}  // namespace dragonet::quantize
