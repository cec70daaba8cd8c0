// Finds how much larger or smaller than the example each input may be, by scaling it until the fp16 simulation goes
// wrong. The runtime checks each call's inputs against these limits.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/ranges/stress_inputs.h"

namespace dragonet::ranges {

struct InputLimits {
  schema::InputLimit accurate;  // Outside these limits, fp16's rounding errors swamp the results.
  double most_without_overflow = kInfinity;
};

Result<std::vector<InputLimits>> find_input_limits(const Tracer& tracer, const StressInput& typical,
                                                   const Assignment& assignment);

}  // namespace dragonet::ranges
