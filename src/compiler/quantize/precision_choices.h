#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/graph/precision.h"

namespace dragonet::quantize {

// One for each site.
using Precisions = std::vector<Precision>;

// All that is decided of one variant's precisions. The roundings follow from it and from the calibration.
struct PrecisionChoices {
  Precisions by_site;
  std::set<int> pinned;  // Sites that the user chose for.
  std::set<int> barred;  // Sites that must not be in integers.
  // By site: why its node left the accelerator in one graph, which takes it to fp32 in the method's other graphs too.
  std::map<int, std::string> reasons_to_leave;
  // By method: the decibels that the simulation must reach beyond min_sqnr, for the real run to reach that.
  std::vector<double> surcharges;
};

}  // namespace dragonet::quantize
