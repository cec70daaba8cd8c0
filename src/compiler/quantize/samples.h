// Feeds the calibration set to the simulator.
#pragma once

#include "compiler/assemble/options.h"
#include "compiler/quantize/held_out.h"
#include "compiler/trial/trace.h"

namespace dragonet::quantize {

// The calls that one graph is calibrated and measured on: the calibration inputs that match its shapes, followed by its
// example. They are read a few at a time, so memory does not grow with their number.
class Samples {
 public:
  // Receives a batch of calls with their states, and the index of the batch's first call.
  using Consume = std::function<Status(std::vector<Tracer::Call>& calls, int64_t first)>;

  // Says how much of the calibration set the quantization is fitted to. The rest is held out; see held_out.h.
  enum class Fitting {
    kNothing,
    kEverything,  // All the calls that the front end has not held out.
    kMost,        // Some calls are held out, if there are enough.
    kAllButAtLeastOne,
  };

  static Result<Samples> of(const Tracer& tracer, const Progress& progress, Fitting fitting);

  const Tracer& tracer() const { return tracer_; }
  int64_t count() const { return std::ssize(calls_); }
  Role role(int64_t index) const { return calls_[index].role; }
  int64_t count(Role role) const { return std::ranges::count(calls_, role, &Source::role); }
  bool has_example() const { return !calls_.empty() && calls_.back().index == kExampleIndex; }
  bool is_calibration() const { return calibration_ != nullptr; }
  void keep_only(Role role) {
    std::erase_if(calls_, [&](const Source& call) { return call.role != role; });
  }
  Status for_each_batch(const Consume& consume) const;
  // Returns up to `most` of the fitted calls, evenly spaced.
  Result<std::vector<Tracer::Call>> spread(int64_t most) const { return spread_over(most, true); }
  // Returns up to `most` of all the calls, evenly spaced and including the last.
  Result<std::vector<Tracer::Call>> spread_over_all(int64_t most) const { return spread_over(most, false); }
  // Traces `calls`, and reports progress under the name `stage`. They start at index `first` among `total` calls.
  Result<std::vector<Tensors>> trace(const std::string& stage, std::span<const Tracer::Call> calls,
                                     const Tracer::Watch& watch, int64_t first = 0, int64_t total = 0) const;

 private:
  static constexpr int64_t kExampleIndex = -1;
  struct Source {
    int64_t index;  // An index into the calibration set, or kExampleIndex.
    Role role;
  };

  Samples(const Tracer& tracer, const Progress& progress) : tracer_(tracer), progress_(progress) {}
  Status for_each_call(const std::function<Status(int64_t index, Tensors inputs)>& visit) const;
  Result<std::vector<Tracer::Call>> spread_over(int64_t most, bool only_fitted) const;

  Tracer tracer_;
  const Progress& progress_;
  const Calibration* calibration_ = nullptr;
  std::vector<Source> calls_;
};

}  // namespace dragonet::quantize
