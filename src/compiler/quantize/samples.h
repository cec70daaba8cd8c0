#pragma once

#include "compiler/assemble/options.h"
#include "compiler/quantize/held_out.h"
#include "compiler/trial/trace.h"

namespace dragonet::quantize {

// The calls that one graph is measured on: the calibration inputs that fit it, and then its example.
// They are read a few at a time, so memory does not grow with their number.
class Samples {
 public:
  // Given calls with their states, and the position of the first among all.
  using Consume = std::function<Status(std::vector<Tracer::Call>& calls, int64_t first)>;

  // How much the variant takes from the calibration.
  enum class Fitting {
    kNothing,
    kEverything,  // All that the front end has not held out.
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
  // Up to `most` of the calls that may be fitted to, evenly spread.
  Result<std::vector<Tracer::Call>> spread(int64_t most) const { return spread_over(most, true); }
  // The same of all the calls. The last is among them.
  Result<std::vector<Tracer::Call>> spread_over_all(int64_t most) const { return spread_over(most, false); }
  // Runs some of `total` calls, from `first`, and reports how far that is through `stage`.
  Result<std::vector<Tensors>> trace(const std::string& stage, std::span<const Tracer::Call> calls,
                                     const Tracer::Watch& watch, int64_t first = 0, int64_t total = 0) const;

 private:
  static constexpr int64_t kExampleIndex = -1;
  struct Source {
    int64_t index;  // In the calibration.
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
