#pragma once

#include "compiler/assemble/options.h"
#include "compiler/trial/trace.h"

namespace dragonet::quantize {

// The calls that one graph is measured on: the calibration inputs that fit it or, if its method has none, its example.
// They are read a few at a time, so memory does not grow with their number.
class Samples {
 public:
  // Given calls with their states, and the position of the first among all.
  using Consume = std::function<Status(std::vector<Tracer::Call>& calls, int64_t first)>;

  static Result<Samples> of(const Tracer& tracer, const Progress& progress);

  const Tracer& tracer() const { return tracer_; }
  int64_t count() const { return count_; }
  bool is_calibration() const { return calibration_ != nullptr; }
  Status for_each_batch(const Consume& consume) const;
  // Up to `most` calls, evenly spread.
  Result<std::vector<Tracer::Call>> spread(int64_t most) const;
  // Runs some of `total` calls, from `first`, and reports how far that is through `stage`.
  Result<std::vector<Tensors>> trace(const std::string& stage, std::span<const Tracer::Call> calls,
                                     const Tracer::Watch& watch, int64_t first = 0, int64_t total = 0) const;

 private:
  Samples(const Tracer& tracer, const Progress& progress) : tracer_(tracer), progress_(progress) {}
  Status for_each_call(const std::function<Status(int64_t index, Tensors inputs)>& visit) const;

  Tracer tracer_;
  const Progress& progress_;
  const Calibration* calibration_ = nullptr;
  std::vector<int64_t> fitting_;
  int64_t count_ = 0;
};

}  // namespace dragonet::quantize
