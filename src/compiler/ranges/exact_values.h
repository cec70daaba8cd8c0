#pragma once

#include "compiler/graph/model.h"

namespace dragonet::ranges {

// fp16 holds every whole number up to this.
inline constexpr double kLargestExactWhole = 2048;

// For each node, why 11 bits cannot serve it whatever the example shows, or an empty string. Such nodes handle large
// indices as floats, the angles of positions, running sums, or spectra. `peaks` is as for running_sums().
std::vector<std::string> needs_for_fp32(const Method& method, std::span<const double> peaks);

}  // namespace dragonet::ranges
