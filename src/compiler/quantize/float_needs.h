// Finds the values that quantization would get wrong whatever the calibration shows, and that should stay in floats.
#pragma once

#include <vector>

#include "compiler/graph/model.h"

namespace dragonet::quantize {

// Returns, for each value, whether it carries old state into new state with no matmul on the way, as a counter or a
// running sum does. Calibration cannot bound such a value, and its errors would build up from call to call.
std::vector<bool> accumulating_values(const Method& method);
// Returns, for each node, whether it reads a value that grows with a counter or a running sum, and so outgrows any
// range.
std::vector<bool> readers_of_growing_values(const Method& method);
// Returns, for each node, whether its result is later rounded to a whole number with no matmul on the way. A small
// error in such a result can become an error of 1.
std::vector<bool> sources_of_whole_numbers(const Graph& graph);

}  // namespace dragonet::quantize
