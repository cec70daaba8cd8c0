// Checks a model that takes too long to emulate whole, by running each accelerated node alone on its real inputs.
#pragma once

#include "compiler/check/fault_finder.h"
#include "compiler/trial/trace.h"

namespace dragonet {

struct LayersChecked {
  Diagnosis diagnosis;
  // The number of nodes run at full size: the first of each kind and shape, while `seconds` lasted.
  int64_t at_full_size = 0;
  int64_t cropped = 0;  // The number of other nodes, which were run on a crop of a few rows or pixels.
  // The computing nodes that were not run, because no crop suits them or their values are outside fp16's range.
  NodeIds untried;
};

// `inputs` are the inputs of one call, followed by its states.
Result<LayersChecked> check_layers(const Tracer& tracer, const Tensors& inputs, double seconds,
                                   const Assignment& assignment);

}  // namespace dragonet
