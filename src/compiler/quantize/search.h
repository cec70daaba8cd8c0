#pragma once

#include "compiler/quantize/costs.h"
#include "compiler/quantize/damage.h"
#include "compiler/quantize/measure.h"

namespace dragonet::quantize {

// Raises the precision of as few and as cheap nodes of one graph as it takes to reach an accuracy.
class Search {
 public:
  // `pinned` sites stay as they are, and `barred` is as for Planner::plan. Without `may_leave`, nothing moves to the
  // CPU.
  Search(const Planner& planner, Meter& meter, const std::set<int>& pinned, const std::set<int>& barred,
         bool may_leave);

  // Returns the decibels that `precisions` then give. If `least` is out of reach, that is the most that any give.
  // It aims at `wanted`, as far as that takes no further kind of arithmetic than `least` does.
  Result<double> reach(double least, double wanted, Precisions& precisions);

 private:
  // Each is far dearer than the one before, so is used only for what those cannot do.
  enum Stage { kWiderIntegers, kFloats, kSingles };
  // Sites, with their new precisions.
  using Step = std::vector<std::pair<int, Precision>>;

  Precision raised(Precision precision, Stage stage, bool weight, bool activations) const;
  Precisions ceiling(Precisions precisions, int stages) const;
  Result<double> decibels(const Precisions& precisions);
  Result<std::vector<Step>> steps_in_order(Stage stage, const Precisions& start);
  Status take_fewest_steps(Stage stage, double goal, Precisions& precisions);

  const Planner& planner_;
  const Target& target_;
  Meter& meter_;
  Costs costs_;
  const std::set<int>& pinned_;
  const std::set<int>& barred_;
  int stage_count_;
};

}  // namespace dragonet::quantize
