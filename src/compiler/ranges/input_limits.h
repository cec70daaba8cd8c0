// How much louder or quieter than the example each input may be, found by scaling it until the simulation goes wrong.
#pragma once

#include "compiler/assemble/partitioner.h"
#include "compiler/ranges/probes.h"

namespace dragonet::ranges {

struct InputLimits {
  schema::InputLimit accurate;  // Beyond it, fp16's rounding makes the results noise.
  double most_without_overflow = kInfinity;
};

Result<std::vector<InputLimits>> find_input_limits(const Tracer& tracer, const Probe& typical,
                                                   const Assignment& assignment);

}  // namespace dragonet::ranges
