// The precisions chosen for one variant. sites.h defines a site.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "compiler/graph/precision.h"

namespace dragonet::quantize {

// One entry for each site.
using Precisions = std::vector<Precision>;

// Everything that is decided about one variant's precisions. The quantization annotations follow from these choices and
// the calibration.
struct PrecisionChoices {
  Precisions by_site;
  std::set<int> pinned;  // Sites whose precision the user or the recipe has fixed.
  std::set<int> barred;  // Sites that must not be quantized.
  // By site: why its node left the accelerator in one graph. That also puts it in fp32 in the method's other graphs.
  std::map<int, std::string> reasons_to_leave;
  // By method: how many decibels the simulation must exceed min_sqnr by, so that the real run reaches min_sqnr.
  std::vector<double> extra_decibels;
};

}  // namespace dragonet::quantize
