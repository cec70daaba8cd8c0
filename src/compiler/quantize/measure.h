// How far a graph's rounded results are from its exact ones.
#pragma once

#include "compiler/quantize/samples.h"
#include "compiler/trial/accuracy.h"

namespace dragonet::quantize {

// Sums of squares, for each output of a method that counts: its floats or, if it gives none, its integers.
class Tally {
 public:
  explicit Tally(const Method& method);

  void add(const Tensors& exact, const Tensors& rounded);
  // Noise over signal: that of the worst output, and the sum over all.
  double worst() const;
  double total() const;

 private:
  struct Sums {
    size_t output;
    bool is_float;
    double signal = 0, noise = 0;
    double ratio() const;
  };
  std::vector<Sums> sums_;
};

// Noise over signal, for one float32 tensor.
double noise_ratio(const Tensor& exact, const Tensor& rounded);
double decibels_of(double noise_ratio);

class Meter {
 public:
  explicit Meter(const Samples& samples) : samples_(samples) {}

  // Of the worst output, over all the samples; infinite if there are none.
  Result<double> decibels(const Roundings& roundings, const std::string& stage);
  // Keeps the exact results of the batch that starts at `first`, as far as memory allows.
  void remember(int64_t first, std::vector<Tensors> exact);

 private:
  const Samples& samples_;
  std::map<int64_t, std::vector<Tensors>> exact_;
  int64_t kept_bytes_ = 0;
  std::vector<std::pair<Roundings, double>> measured_;
};

// For each node's first result in one call, with the errors that it inherits.
Result<std::vector<Agreement>> agreement_by_node(const Samples& samples, const Tensors& inputs,
                                                 const Roundings& roundings);

}  // namespace dragonet::quantize
