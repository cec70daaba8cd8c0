// Finds, from a graph's structure, the nodes for which fp16's 11 significant bits are never enough.
#pragma once

#include "compiler/graph/model.h"

namespace dragonet::ranges {

// fp16 holds every whole number up to this.
inline constexpr double kLargestExactWhole = 2048;

// Returns, for each node, why it needs fp32 whatever the example shows, or an empty string. Such nodes handle large
// indices as floats, the angles of positional encodings, running sums, spectra or random draws.
// `peaks` is passed to running_sums().
std::vector<std::string> needs_for_fp32(const Method& method, std::span<const double> peaks);

}  // namespace dragonet::ranges
