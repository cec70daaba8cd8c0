// Mixed-precision search: raises the precision of as few and as cheap nodes as it takes to reach an accuracy.
//
// It ranks the noise sources greedily by damage (damage.h) over cost (costs.h). A binary search then finds how many of
// them must be raised.
#pragma once

#include "compiler/quantize/costs.h"
#include "compiler/quantize/damage.h"
#include "compiler/quantize/measure.h"

namespace dragonet::quantize {

// Searches the precisions of one graph.
class PrecisionSearch {
 public:
  // `pinned` sites are never changed, and `barred` is passed to Planner::plan. Without `may_leave`, no node moves to
  // the CPU.
  PrecisionSearch(const Planner& planner, AccuracyMeter& meter, const std::set<int>& pinned,
                  const std::set<int>& barred, bool may_leave);

  // Raises `precisions`, and returns the SQNR that they then give. If `least` is out of reach, it returns the best SQNR
  // that any precisions give. It aims at `wanted`, as far as that needs no later Stage than `least` does.
  Result<double> reach(double least, double wanted, Precisions& precisions);

 private:
  // Each stage costs far more than the one before, so it is used only for what the earlier stages cannot achieve.
  enum Stage { kWiderIntegers, kFloats, kFp32Only };
  // One step of the search: the sites that it raises, with their new precisions.
  using Step = std::vector<std::pair<int, Precision>>;

  Precision raised(Precision precision, Stage stage, bool weight, bool activations) const;
  Precisions ceiling(Precisions precisions, int stages) const;
  Result<double> decibels(const Precisions& precisions);
  Result<std::vector<Step>> steps_in_order(Stage stage, const Precisions& start);
  Status take_fewest_steps(Stage stage, double goal, Precisions& precisions);

  const Planner& planner_;
  const Target& target_;
  AccuracyMeter& meter_;
  Costs costs_;
  const std::set<int>& pinned_;
  const std::set<int>& barred_;
  int stage_count_;
};

}  // namespace dragonet::quantize
